import { beforeAll, describe, expect, it } from "vitest";
import { type Family, families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Service } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { heard, SILENT } from "../semantics/support.ts";

const OTHER_PORT = 8090;

describe("an open UDP socket", { tags: ["ci"] }, () => {
  const lab = useLab();
  beforeAll(async () => {
    for (const pod of [lab.podOnA, lab.podOnB])
      await pod.serve(OTHER_PORT, { name: `${pod.name}, other port` });
  });

  /** Opens a socket on each path. The function expects the next datagram of each to get this backend or error. */
  async function openSockets(web: Service, family: Family, paths = servicePaths) {
    const sockets = await Promise.all(
      paths.map((path) => path.from(lab).open(...path.to(lab, web, family), { protocol: "UDP" })),
    );
    return async (wanted: string) => {
      const results = await Promise.all(
        sockets.map((socket) => socket.ask(wanted === "timeout" ? SILENT : {})),
      );
      expect(results.map((result, i) => `${paths[i]?.name}: ${heard(result)}`)).toEqual(
        paths.map(({ name }) => `${name}: ${wanted}`),
      );
    };
  }

  describe.each(families)("$name", (family) => {
    it.each(["podOnA", "podOnB"] as const)(
      "moves to a new targetPort of %s, though the old one still answers",
      async (pod) => {
        const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab[pod]] });
        const expectAll = await openSockets(web, family);
        await expectAll(lab[pod].name);
        await web.update({ ports: [{ port: 80, targetPort: OTHER_PORT }], serve: false });
        await expectAll(`${lab[pod].name}, other port`);
      },
    );

    it("is refused while the only endpoint is starting, and served once that is ready", async () => {
      const starting = { host: lab.podOnB, conditions: { ready: false, serving: false, terminating: false } };
      const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [starting] });
      const expectAll = await openSockets(web, family);
      await expectAll("ECONNREFUSED");
      await web.setBackends([lab.podOnB]);
      await expectAll("pod-b");
    });

    it("gets no other node's pod under internalTrafficPolicy Local, while this node's is replaced", async () => {
      const replacement = await lab.addPod(lab.nodeA);
      const web = await lab.service({ internalTrafficPolicy: "Local", backends: [lab.podOnA, lab.podOnB] });
      const paths = servicePaths.filter(({ name }) => name.startsWith("ClusterIP"));
      const expectAll = await openSockets(web, family, paths);
      await expectAll("pod-a");
      await web.setBackends([lab.podOnB]);
      await expectAll("timeout");
      await web.setBackends([replacement, lab.podOnB]);
      await expectAll(replacement.name);
    });
  });
});
