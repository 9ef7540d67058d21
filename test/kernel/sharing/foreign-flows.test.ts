/**
 * Flows of the node, and flows that the CNI masquerades, on ports that Fairlead uses too.
 * @module-tag ci
 */
import { describe, expect, it, onTestFinished } from "vitest";
import { cycle } from "../../lab/addresses.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { cnis } from "../../lab/network/network.ts";
import { slowdown } from "../../lab/wait.ts";
import { addRules, hold, transports } from "./support.ts";

const NAT_PORTS = [12000, 12001] as const;
const nextPort = cycle(2000, 7999);
const agents = { flags: ["--nat-port-range", NAT_PORTS.join("-")] };

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni, agents });

  /** A Service that leads to a port of node-b that no other test has flows to. */
  async function remoteService() {
    const targetPort = nextPort();
    const web = await lab.service({
      type: "NodePort",
      ports: [{ port: 80, targetPort }],
      backends: [lab.nodeB],
    });
    return { web, targetPort };
  }

  describe.each(["the node", "a masqueraded pod"])("%s", (sender) => {
    describe.each(transports)("$name", ({ family, protocol }) => {
      /** Opens a flow that leaves node-a from `port`, unless that is taken and a masquerade may use another. */
      async function foreign(port: number, to: Host, toPort: number, lastPort = port) {
        const options = { protocol, sharePort: true };
        if (sender === "the node")
          return hold(lab.nodeA, to.address(family), toPort, { ...options, bindPort: port });
        await addRules(
          lab.nodeA,
          `inet masquerade${port}`,
          `chain out { type nat hook postrouting priority srcnat - 1;
             meta l4proto ${protocol.toLowerCase()} th dport ${toPort} masquerade to :${port}-${lastPort}; }`,
        );
        return hold(lab.client, to.address(family), toPort, options);
      }

      it("gets its replies on a NodePort", async () => {
        const { web, targetPort } = await remoteService();
        await lab.outside.backendServer(targetPort);
        const socket = await foreign(web.nodePort, lab.outside, targetPort);
        expect(await socket.ask()).toMatchObject({ backend: "outside", clientPort: web.nodePort });
        const served = await lab.outside.dial(lab.nodeA.address(family), web.nodePort, { protocol });
        expect(served).toMatchObject({ backend: "node-b" });
        expect(await socket.ask()).toMatchObject({ backend: "outside" });
      });

      it("keeps a NAT port that it had first", async () => {
        const { web, targetPort } = await remoteService();
        const socket = await foreign(NAT_PORTS[0], lab.nodeB, targetPort);
        expect(await socket.ask()).toMatchObject({ clientPort: NAT_PORTS[0] });
        const ours = await hold(lab.outside, lab.nodeA.address(family), web.nodePort, { protocol });
        expect(await ours.ask()).toMatchObject({ clientPort: NAT_PORTS[1] });
        // A second flow finds both ports taken.
        const options = { protocol, timeout: 50 };
        expect(await lab.outside.dial(lab.nodeA.address(family), web.nodePort, options)).toMatchObject({
          error: "timeout",
        });
        expect(await socket.ask()).toMatchObject({ clientPort: NAT_PORTS[0] });
      });

      it("gets its replies on a NAT port that a Service's flow had first", async () => {
        const { web, targetPort } = await remoteService();
        const ours = await hold(lab.outside, lab.nodeA.address(family), web.nodePort, { protocol });
        const { clientPort = 0 } = await ours.ask();
        expect(NAT_PORTS).toContain(clientPort);
        const socket = await foreign(clientPort, lab.nodeB, targetPort, clientPort + 1);
        expect(await socket.ask()).toMatchObject({ backend: "node-b", peerPort: targetPort });
        expect(await ours.ask()).toMatchObject({ clientPort, peerPort: web.nodePort });
      });
    });
  });

  it.each(transports)("answers the node's NodePort source from itself and its pods, $name", async (t) => {
    const { web, targetPort } = await remoteService();
    for (const host of [lab.podOnA, lab.podOnB, lab.nodeA]) {
      await host.backendServer(targetPort);
      const options = { protocol: t.protocol, bindPort: web.nodePort, sharePort: true };
      const socket = await hold(lab.nodeA, host.address(t.family), targetPort, options);
      expect(await socket.ask()).toMatchObject({ backend: host.name });
    }
  });
});

describe("connections that are older than the agent", () => {
  const lab = useLab({ agents: false });

  it("keep their NAT port, even if they have been idle", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.nodeB] });
    const old = await Promise.all(
      families.map((family) => hold(lab.nodeA, lab.nodeB.address(family), 8080, { bindPort: 12000 })),
    );
    const agent = await lab.startAgent(lab.nodeA, { flags: ["--nat-port-range", "12000-12000"] });
    onTestFinished(async () => void (await agent.stop()));
    for (const family of families) {
      const ours = await lab.outside.dial(lab.nodeA.address(family), web.nodePort, {
        timeout: 200 * slowdown,
      });
      expect(ours).toEqual({ error: "timeout" });
    }
    for (const socket of old) expect(await socket.ask()).toMatchObject({ clientPort: 12000 });
  });
});
