import { beforeAll, describe, expect, it } from "vitest";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { type Service, TARGET_PORT } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { packet, TCP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { answers } from "../semantics/support.ts";

const PSH_ACK = 0x18;

// With "host", a pod's TCP is translated packet by packet.
describe.each(["all", "host"])("nodes whose rules were flushed, --socket-lb=%s", { tags: ["ci"] }, (mode) => {
  const lab = useLab({ agents: { flags: [`--socket-lb=${mode}`] } });
  const sender = useSender(lab);
  let web: Service;

  beforeAll(async () => {
    web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
    // This also removes the lab's rule that drops invalid packets, which would hide an untranslated one.
    for (const node of lab.nodes) await node.nft("flush ruleset");
    for (const node of lab.nodes) await lab.agent(node).logged(/Repaired/);
  });

  it("go on serving a Service", async () => {
    // Without the CNI's masquerade, a pod reaches no port of another node: rp_filter drops its packets.
    for (const path of servicePaths.filter(({ name }) => name !== "NodePort of node-b from a pod"))
      expect(await answers(path.from(lab), (family) => path.to(lab, web, family)), path.name).toBe("pod-b");
  });

  describe.each(families)("$name", (family) => {
    const names = ["ClusterIP from a pod", "ClusterIP from the node", "NodePort of node-a from outside"];

    it.each(servicePaths.filter(({ name }) => names.includes(name)))(
      "reset no connection for a backend's segment that is outside the window: $name",
      async (path) => {
        const socket = await path.from(lab).open(...path.to(lab, web, family));
        const { client: dst = "", clientPort: dport = 0 } = await socket.ask();
        const src = lab.podOnB.address(family);
        const atBackend = await lab.podOnB.capture(`port ${dport}`);

        // Its sequence number is 1. Untranslated, it matches no socket, and its receiver sends a reset.
        const stray = { src, dst, sport: TARGET_PORT, dport, flags: PSH_ACK, payload: Buffer.from("stray") };
        await sender.raw(lab.podOnB, dst, [packet({ protocol: TCP, ...stray })]);
        expect(await socket.ask()).toMatchObject({ backend: "pod-b" });

        expect((await atBackend.stop()).filter((line) => line.includes("Flags [R"))).toEqual([]);
      },
    );
  });
});
