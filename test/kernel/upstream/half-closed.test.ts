import { describe, expect, it } from "vitest";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { until } from "../../lab/wait.ts";

describe("a node's conntrack", { tags: ["ci"] }, () => {
  const lab = useLab();

  it.each(families)(
    "keeps a pod's half-closed connection to a hostPort for an hour, $name",
    async (family) => {
      const server = await lab.podOnB.serve(8090, { holdOpen: true });
      const { port } = await lab.hostPort({ pod: lab.podOnB, containerPort: 8090, serve: false });
      const socket = await lab.client.open(lab.nodeB.address(family), port);
      expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
      await socket.halfClose();

      // The CNI masquerades this connection on the client's node, so it lasts only as long as this entry.
      const list = `conntrack -L -f ${family.name.toLowerCase()} -p tcp --dport ${port}`;
      const [, seconds] = await until("CLOSE_WAIT", async () =>
        /(\d+) CLOSE_WAIT/.exec(await lab.nodeA.sh(list)),
      );
      await server.close();
      expect(Number(seconds)).toBeGreaterThan(3500);
      expect(Number(seconds)).toBeLessThanOrEqual(3600);
    },
  );
});
