/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { flowsTo, tablesOf, watchDrops } from "../../lab/maps.ts";
import type { Node } from "../../lab/network/node.ts";
import { packet, TCP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import { hold } from "../sharing/support.ts";
import { KEEP, kept, MAGLEV, newPort, picksUp, withKey } from "./support.ts";

function forgetFlows(node: Node) {
  const { flows } = tablesOf(node);
  for (const [key] of [...flows.entries()]) flows.delete(key);
}

describe("with two NAT ports", () => {
  const lab = useLab({ cni: "routed", agents: withKey("--nat-port-range=12000-12001") });

  it.each(protocols)(
    "a %s port that is used again never shows the client that had it before",
    async (protocol) => {
      const ports = [{ port: 80, targetPort: newPort() }];
      const [web, plain] = [
        await kept(lab, lab.podOnB, { ports }),
        await kept(lab, lab.podOnB, { ports, annotations: {} }),
      ];
      const dial = async (to: typeof web) => {
        forgetFlows(lab.nodeA);
        // A reset leaves no TIME_WAIT.
        const [bindPort, address] = [newPort(), to.loadBalancerIP(ipv4)];
        const socket = await lab.outside.open(address, 80, { protocol, bindPort });
        const { client, clientPort } = await socket.ask();
        await socket[protocol === "TCP" ? "reset" : "close"]();
        return clientPort === bindPort ? "itself" : client;
      };
      for (let i = 0; i < 12; i++)
        expect([await dial(web), await dial(plain)]).toEqual(["itself", lab.nodeA.addresses.IPv4]);
    },
  );

  it("UDP gets a new note after each pause, in which the other node may have evicted its flow", async () => {
    const web = await kept(lab, lab.podOnB, { ports: [{ port: 80, targetPort: newPort() }] });
    const socket = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, { protocol: "UDP" });
    const first = await socket.ask();
    await socket.ask();
    // By the second pause it is a stream.
    for (let pauses = 0; pauses < 2; pauses++) {
      forgetFlows(lab.nodeB);
      await sleep(2100);
      expect([first.client, await socket.ask()]).toEqual([lab.outside.addresses.IPv4, first]);
    }
  });
});

describe.each(families)("with a table of 100 flows, $name", (family) => {
  const lab = useLab({ cni: "routed", agents: withKey("--max-flows=100") });
  const sender = useSender(lab);

  it("flows that were picked up and not answered are evicted before handshakes and lookups", async () => {
    await lab.podOnB.nft(
      "table inet deaf { chain in { type filter hook input priority 0; th dport 9 drop; }; }",
    );
    const deaf = { serve: false, ports: [{ port: 80, targetPort: 9 }] };
    const moving = await kept(lab, lab.podOnB, { ...deaf, annotations: { ...KEEP, ...MAGLEV } });
    const silent = await kept(lab, lab.podOnB, { ...deaf, ports: [{ port: 81, targetPort: 9 }] });
    const web = await kept(lab, lab.podOnB, { ports: [{ port: 82 }] });
    await picksUp(lab);
    const segments = (to: typeof web, flags: number, count: number) => {
      const [src, dst] = [lab.outside.address(family), to.loadBalancerIP(family)];
      const all = Array.from({ length: count }, () =>
        packet({ src, dst, protocol: TCP, sport: newPort(), dport: to.port, flags }),
      );
      return sender.raw(lab.outside, dst, all);
    };

    const drops = watchDrops(lab.nodeA);
    await segments(silent, 0x02, 30);
    for (let i = 0; i < 10; i++) await lab.outside.dial(web.loadBalancerIP(family), 82, { protocol: "UDP" });
    await segments(moving, 0x10, 500);
    expect([80, 81, 82].map((port) => flowsTo(lab.nodeA, port).length).slice(1)).toEqual([30, 10]);
    expect(drops()).toEqual({ flow_evicted: 500 - flowsTo(lab.nodeA, 80).length });
    expect(flowsTo(lab.nodeA, 80).length).toBeGreaterThan(40);
  });
});
