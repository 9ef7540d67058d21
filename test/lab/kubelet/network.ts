/**
 *   outside ── router ──┬── node-a
 *                       └── node-b
 *
 * Pods have IPv4 only.
 */
import { nodeAddress, onLan, onOutsideLink, podRange, podRangeOf } from "../addresses.ts";
import { ipv4 } from "../family.ts";
import { Host } from "../host.ts";
import { baseSettings, forwardingSettings, settle } from "../network/links.ts";
import { hostSpec, wireRouter } from "../network/network.ts";
import { raiseUplink } from "../network/uplinks.ts";
import type { Sandbox } from "../sandbox.ts";
import { KubeletNode, type Machine } from "./node.ts";

export async function makeNode(sandbox: Sandbox, name: string, machine: Machine): Promise<KubeletNode> {
  return new KubeletNode(await hostSpec(sandbox, name, nodeAddress(machine.index), [ipv4]), machine);
}

/** What a CNI's own agent would add to the plugins: routes to other nodes' pods, and masquerade. */
async function routePods(node: KubeletNode, peers: readonly KubeletNode[]): Promise<void> {
  for (const peer of peers)
    await node.ip(`route add ${podRangeOf(peer.machine.index).IPv4} via ${peer.addresses.IPv4}`);
  await node.nft(`table ip cni {
    chain postrouting {
      type nat hook postrouting priority srcnat
      ip saddr ${podRange.IPv4} ip daddr != ${podRange.IPv4} masquerade
    }
  }`);
}

export async function wire(
  sandbox: Sandbox,
  nodes: readonly KubeletNode[],
): Promise<{ router: Host; outside: Host }> {
  const outside = new Host(await hostSpec(sandbox, "outside", onOutsideLink(2)));
  const router = new Host(await hostSpec(sandbox, "router", onLan(1)));
  await router.sysctl({ ...baseSettings(router), ...forwardingSettings({ filterBridges: false }) });
  await wireRouter(router, outside, nodes);
  await raiseUplink(outside, onOutsideLink(1), "fe80::2");
  for (const node of nodes) {
    await node.sysctl({ ...baseSettings(node), ...forwardingSettings({ filterBridges: true }) });
    await raiseUplink(node, onLan(1), `fe80::1${node.machine.index}`);
    await routePods(
      node,
      nodes.filter((peer) => peer !== node),
    );
  }
  await router.ip(...settle(...nodes.map(({ name }) => name), "lan", "wan"));
  return { router, outside };
}
