/** @module-tag ci */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hold } from "../sharing/support.ts";
import { forgetFlows, kept, newPort, withKey } from "./support.ts";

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
        await forgetFlows(lab.nodeA);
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
      await forgetFlows(lab.nodeB);
      await sleep(2100);
      expect([first.client, await socket.ask()]).toEqual([lab.outside.addresses.IPv4, first]);
    }
  });
});
