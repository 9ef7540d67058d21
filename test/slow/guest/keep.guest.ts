/** Kept clients over the tunnels that need kernel modules, with the rules of Calico and flannel. */
import { describe, expect, it } from "vitest";
import { hiddenClients, KEEP, kept, MAGLEV, picksUp, withKey } from "../../kernel/keep/support.ts";
import { hold, transports } from "../../kernel/sharing/support.ts";
import { useLab } from "../../lab/fixtures.ts";

describe.each([
  { cni: "routed", overlay: "ipip", uplink: "bond", rules: "calico" },
  { cni: "bridge", overlay: "wireguard", uplink: "vlan", rules: "flannel" },
] as const)("a kept client, with $rules and $overlay", { tags: ["long", "keep"] }, (wiring) => {
  const lab = useLab({ ...wiring, agents: withKey("--packet-path=legacy") });

  it("is seen through each external frontend", async () => {
    expect(await hiddenClients(lab, [lab.podOnB, lab.nodeB])).toEqual([]);
  });

  it("sends large messages, and is moved to its backend's node and back", async () => {
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    await picksUp(lab);
    for (const { family, protocol } of transports) {
      const address = web.loadBalancerIP(family);
      const socket = await hold(lab.outside, address, 80, { protocol });
      // An IPv6 sender loses a datagram until it has learnt the path's MTU.
      await socket.ask({ size: 4000, timeout: 3000 });
      for (const node of [lab.nodeA, lab.nodeB, lab.nodeA]) {
        await lab.route(address, node);
        expect(await socket.ask({ size: 4000 })).toMatchObject({ client: lab.outside.address(family) });
      }
    }
  });
});
