import { describe, expect, it, onTestFinished } from "vitest";
import { cliJson } from "../../lab/cli.ts";
import { ipv4, type Protocol } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf, watchDrops } from "../../lab/maps.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import type { Socket } from "../../lab/probe/types.ts";
import { until } from "../../lab/wait.ts";
import { hold, SILENCE, transports } from "../sharing/support.ts";
import { forgetFlows, KEEP, kept, MAGLEV, newPort, untilMovesOn, withKey } from "./support.ts";

describe.each(cnis)("a connection that a router moves, %s", { tags: ["ci"] }, (cni) => {
  const lab = useLab({ cni, thirdNode: true, agents: withKey() });
  const annotations = { ...KEEP, ...MAGLEV };

  /** Sockets to one address, of which each backend has at least one. Gives each with its first answer. */
  async function spread(address: string, options: Parameters<typeof hold>[3], backends: number) {
    const open = new Map<Socket, Awaited<ReturnType<Socket["ask"]>>>();
    while (new Set([...open.values()].map(({ backend }) => backend)).size < backends && open.size < 100) {
      const socket = await hold(lab.outside, address, 80, options);
      open.set(socket, await socket.ask());
    }
    expect(open.size).toBeLessThan(100);
    return open;
  }

  describe.each(transports)("$name", ({ family, protocol }) => {
    it("goes on: between two other nodes, to and from its backend's, and back", async () => {
      const [a, b, c] = lab.nodes as [Node, Node, Node];
      const backends = [lab.podOnA, lab.podOnB, lab.nodeB];
      const web = await kept(lab, lab.podOnA, { annotations, backends });
      await untilMovesOn(lab);
      for (const address of [web.loadBalancerIP(family), web.externalIP(family)]) {
        const open = await spread(address, { protocol }, backends.length);
        for (const node of [c, a, b, a, c, b, c]) {
          await lab.route(address, node);
          for (const [socket, first] of open) {
            expect(first.client).toBe(lab.outside.address(family));
            expect(await socket.ask({ size: 1000 }), `through ${node.name}`).toEqual(first);
          }
        }
      }
    });

    it("goes on without the node that it left, and with the other port that it was given", async () => {
      const web = await kept(lab, lab.podOnB, { annotations });
      await untilMovesOn(lab);
      const options = { protocol, bindPort: newPort(), sharePort: true };
      await (await hold(lab.outside, web.externalIP(family), 80, options)).ask();
      const socket = await hold(lab.outside, web.loadBalancerIP(family), 80, options);
      const first = await socket.ask();
      expect(first.clientPort).not.toBe(options.bindPort);

      await forgetFlows(lab.nodeA);
      await lab.route(web.loadBalancerIP(family), lab.nodes[2] as Node);
      expect(await socket.ask()).toEqual(first);
    });
  });

  async function openOnA(protocol: Protocol, backends = [lab.podOnB]) {
    const web = await kept(lab, lab.podOnB, { annotations, backends });
    await untilMovesOn(lab);
    const address = web.loadBalancerIP(ipv4);
    const socket = await hold(lab.outside, address, 80, { protocol });
    return { address, socket, first: await socket.ask(), third: lab.nodes[2] as Node };
  }

  it("carries bulk data after each move, also back to a node that has missed some", async () => {
    const { address, socket, first, third } = await openOnA("TCP");
    for (const node of [lab.nodeA, third, lab.nodeA, lab.nodeB, third]) {
      await lab.route(address, node);
      expect(await socket.ask({ size: 4_000_000, timeout: 10_000 }), node.name).toEqual(first);
    }
  });

  it("counts as open on the new node if the client has only acknowledged", async () => {
    const { address, socket, third } = await openOnA("TCP");
    await lab.podOnB.nft(
      `table inet mute { chain out { type filter hook output priority 0; tcp sport ${TARGET_PORT} drop; }; }`,
    );
    onTestFinished(() => lab.podOnB.nft("delete table inet mute"));
    await lab.route(address, third);
    await socket.send();
    expect(
      await cliJson(third, "flows", "--client", `${socket.local.address}:${socket.local.port}`),
    ).toMatchObject([{ state: "established" }]);
  });

  it("waits for the new node's Maglev table, and does not guess", async () => {
    const { address, socket, first, third } = await openOnA("TCP", [lab.podOnA, lab.podOnB]);
    const [{ maglev }, drops] = [tablesOf(third), watchDrops(third)];
    const stored = [...maglev.entries()];
    for (const [key] of stored) maglev.delete(key);
    await lab.route(address, third);
    const answer = socket.ask({ timeout: 5000 });
    await until("the drop", () => drops().backends_changing);
    for (const entry of stored) maglev.set(...entry);
    expect(await answer).toEqual(first);
  });

  it("moves back after the backend's node has replaced its maps", async () => {
    const open = [await openOnA("TCP"), await openOnA("UDP")];
    const askThrough = async (node: Node) => {
      for (const { address, socket, first } of open) {
        await lab.route(address, node);
        expect(await socket.ask()).toEqual(first);
      }
    };
    await askThrough(lab.nodes[2] as Node);
    await lab.agent(lab.nodeB).stop();
    await lab.startAgent(lab.nodeB, withKey("--max-flows=5000"));
    await askThrough(lab.nodeA);
  });

  it.each([
    ["no Maglev", KEEP],
    ["no kept address", MAGLEV],
  ])("is not picked up with %s", async (_, only) => {
    const family = ipv4;
    await kept(lab, lab.podOnB, { annotations });
    await untilMovesOn(lab);
    const web = await kept(lab, lab.podOnB, { annotations: only });
    const socket = await hold(lab.outside, web.loadBalancerIP(family), 80, {});
    await socket.ask();
    const third = lab.nodes[2] as Node;
    await lab.route(web.loadBalancerIP(family), third);
    expect((await socket.ask({ timeout: SILENCE })).error).toBeDefined();
  });
});
