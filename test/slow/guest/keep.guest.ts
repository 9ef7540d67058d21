/** Kept clients over the tunnels that need kernel modules, with the rules of Calico and flannel. */
import { describe, expect, it } from "vitest";
import { hiddenClients, KEEP, kept, MAGLEV, untilMovesOn, withKey } from "../../kernel/keep/support.ts";
import { hold, transports } from "../../kernel/sharing/support.ts";
import { podRangeOf } from "../../lab/addresses.ts";
import { ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";

describe.each([
  { cni: "routed", overlay: "ipip", uplink: "bond", rules: "calico" },
  { cni: "bridge", overlay: "wireguard", uplink: "vlan", rules: "flannel" },
] as const)("a kept client, with $rules and $overlay", { tags: ["long", "keep"] }, (wiring) => {
  const lab = useLab({ ...wiring, agents: withKey() });

  it("is seen through each external frontend", async () => {
    expect(await hiddenClients(lab, [lab.podOnB, lab.nodeB])).toEqual([]);
  });

  it("sends large messages, and is moved to its backend's node and back", async () => {
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    await untilMovesOn(lab);
    for (const { family, protocol } of transports) {
      const address = web.loadBalancerIP(family);
      const socket = await hold(lab.outside, address, 80, { protocol });
      // Under a DROP policy, a UDP flow must be answered before its second datagram passes.
      await socket.ask();
      // An IPv6 sender loses a datagram until it has learnt the path's MTU.
      await socket.ask({ size: 4000, timeout: 3000 });
      for (const node of [lab.nodeA, lab.nodeB, lab.nodeA]) {
        await lab.route(address, node);
        expect(await socket.ask({ size: 4000 }), `${family.name} ${protocol} by ${node.name}`).toMatchObject({
          client: lab.outside.address(family),
        });
      }
    }
  });
});

describe("under policy-based IPsec", { tags: ["long", "keep"] }, () => {
  const lab = useLab({ cni: "routed", agents: withKey() });

  it("a kept Service is served with nothing in clear, and an Event says that its clients are hidden", async () => {
    const [a, b] = lab.nodes.map((node) => node.address(ipv4));
    const tunnel = `src ${a} dst ${b} proto esp`;
    const state = `xfrm state add ${tunnel} spi 1 reqid 1 mode tunnel enc cbc(aes) 0x${"1".repeat(32)}`;
    const policy = (direction: string) =>
      `xfrm policy add dst ${podRangeOf(2).IPv4} dir ${direction} tmpl ${tunnel} reqid 1 mode tunnel`;
    await lab.nodeA.ip(state, policy("out"));
    await lab.nodeB.ip(state, policy("fwd"));
    const web = await kept(lab, lab.podOnB);
    const capture = await lab.nodeA.capture(`dst ${lab.podOnB.address(ipv4)}`, "eth0");
    for (const protocol of protocols)
      expect(await lab.outside.dial(web.loadBalancerIP(ipv4), 80, { protocol })).toMatchObject({ client: a });
    expect(await capture.stop()).toEqual([]);
    await lab.agent(lab.nodeA).logged(/ClientAddressNotKept.*IPsec/);
  });
});
