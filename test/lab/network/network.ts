/**
 *   outside ── router ──┬── node-a: pod-a, client
 *                       └── node-b: pod-b
 *
 * The router knows the nodes and the external range. It has no route to pods, ClusterIPs or the world.
 */

import { join } from "node:path";
import { externalRange, nodeAddress, onLan, onOutsideLink } from "../addresses.ts";
import { type Family, families, type Pair } from "../family.ts";
import { Host, type HostSpec } from "../host.ts";
import type { Socket } from "../probe/types.ts";
import type { Sandbox } from "../sandbox.ts";
import { bridge } from "./bridge.ts";
import type { Cni } from "./cni.ts";
import { addAddresses, addLinkLocal, baseSettings, forwardingSettings, settle } from "./links.ts";
import { Node, type Pod } from "./node.ts";
import { type OverlayName, overlays } from "./overlays.ts";
import { addRealRules, type RealRules } from "./real-rules.ts";
import { routed } from "./routed.ts";
import { addSecondUplink, raiseUnnumbered, raiseUplink, type UplinkName, uplinks } from "./uplinks.ts";

const plugins = { bridge, routed };
export type CniName = keyof typeof plugins;
/** Set for the run that repeats the outside client's tests with XDP. */
export const withXdp = process.env.LAB_XDP === "1";
/** Set for the run that repeats tests with the fast path. */
export const withFastPath = process.env.LAB_FAST_PATH === "1";
/** How many more times to ask on a socket. The fast path carries no part of a single exchange. */
export const REPEATS = withFastPath || withXdp ? 8 : 0;

/** Sends enough for the cache, if it is on, to learn the flow. */
export async function keepBusy(socket: Socket): Promise<void> {
  for (let i = 0; i < REPEATS; i++) await socket.ask();
}
export const FAST_PATH: readonly string[] = ["--fast-path", "--conntrack-tcp-be-liberal"];
/** For a test of what a node has by default. */
export const NO_CACHE: readonly string[] = ["--fast-path=false", "--xdp=off"];
export const XDP: readonly string[] = ["--xdp=auto", "--conntrack-tcp-be-liberal"];
export const cnis: readonly [CniName, ...CniName[]] = withXdp ? ["routed"] : ["bridge", "routed"];

/** As with a NIC, frames then arrive with their checksums, and the other end takes what XDP sends. */
export async function allowXdp(router: Host, node: Host): Promise<void> {
  await router.run("ethtool", "--features", node.name, "gro", "on", "tx", "off");
}

/** How the nodes are wired. The defaults are first in each list. */
export interface Wiring {
  readonly cni?: CniName;
  /** VXLAN for pods on a bridge, and plain routes for routed ones, by default. */
  readonly overlay?: OverlayName;
  readonly uplink?: UplinkName;
  readonly rpFilter?: 1 | 0 | 2;
  readonly addressOnLo?: boolean;
  /** In place of the lab's own firewall. */
  readonly rules?: RealRules;
  /** Adds node-c, which has no pod. */
  readonly thirdNode?: boolean;
}

export interface Network {
  readonly router: Host;
  readonly outside: Host;
  readonly nodeA: Node;
  readonly nodeB: Node;
  readonly nodes: readonly Node[];
  readonly podOnA: Pod;
  readonly podOnB: Pod;
  readonly client: Pod;
}

export async function hostSpec(
  sandbox: Sandbox,
  name: string,
  addresses: Pair,
  enabled: readonly Family[] = families,
): Promise<HostSpec> {
  const namespace = await sandbox.addNamespace(name);
  return { name, sandbox, namespace, cgroup: join(sandbox.cgroup, name), addresses, families: enabled };
}

export async function wireRouter(
  router: Host,
  outside: Host,
  nodes: readonly Host[],
  uplink: UplinkName = "plain",
): Promise<void> {
  await router.ip(
    "link set lo up",
    "link add lan address 02:00:00:02:00:01 up type bridge mcast_snooping 0",
    ...addAddresses(router, "lan", onLan(1), "linkBits"),
    ...addLinkLocal(router, "lan", "fe80::1"),
    `link add wan up type veth peer name eth0 netns ${outside.namespace}`,
    ...addAddresses(router, "wan", onOutsideLink(1), "linkBits"),
    ...addLinkLocal(router, "wan", "fe80::1"),
    ...families.map(({ name }) => `route add ${externalRange[name]} via ${nodeAddress(1)[name]}`),
  );
  for (const node of nodes) await uplinks[uplink](router, node);
}

function cniOf({ cni = cnis[0], overlay = plugins[cni].overlay, rules }: Wiring): Cni {
  const [plugin, between] = [plugins[cni], overlays[overlay]];
  return {
    async setUp(node, others) {
      await Promise.all([
        plugin.setUp(node, between.mtu),
        between.connect(node, others),
        rules ? addRealRules(node, rules) : node.nft(plugin.rules(node)),
      ]);
    },
    attach: (pod) => plugin.attach(pod, between.mtu),
  };
}

export async function buildNetwork(
  sandbox: Sandbox,
  wiring: Wiring,
  enabled: readonly Family[],
): Promise<Network> {
  const { uplink = "plain", rpFilter = 1, addressOnLo = false } = wiring;
  const plugin = cniOf(wiring);
  const makeHost = async (name: string, addresses: Pair) =>
    new Host(await hostSpec(sandbox, name, addresses));
  const makeNode = async (name: string, index: number) => {
    const spec = await hostSpec(sandbox, name, nodeAddress(index), enabled);
    return new Node(spec, index, await sandbox.mountBpffs(`${name}-bpffs`), plugin);
  };
  const [router, outside, nodeA, nodeB] = await Promise.all([
    makeHost("router", onLan(1)),
    makeHost("outside", onOutsideLink(2)),
    makeNode("node-a", 1),
    makeNode("node-b", 2),
  ]);
  const nodes = [nodeA, nodeB, ...(wiring.thirdNode ? [await makeNode("node-c", 3)] : [])];

  await Promise.all([
    router.sysctl({
      ...baseSettings(router),
      ...forwardingSettings({ filterBridges: false }),
      "ipv4/conf/all/send_redirects": 0,
      "ipv4/conf/default/send_redirects": 0,
    }),
    outside.sysctl(baseSettings(outside)),
    ...nodes.map((node) =>
      node.sysctl({
        ...baseSettings(node),
        ...forwardingSettings({ filterBridges: true }),
        "ipv4/conf/all/rp_filter": rpFilter,
        "ipv4/conf/default/rp_filter": rpFilter,
        // Or the ICMP of one test could use up what the next needs for a refusal.
        "ipv4/icmp_ratelimit": 0,
        "ipv6/icmp/ratelimit": 0,
      }),
    ),
  ]);
  await wireRouter(router, outside, nodes, uplink);
  await Promise.all([
    raiseUplink(outside, onOutsideLink(1), "fe80::2"),
    ...nodes.map((node) =>
      addressOnLo
        ? raiseUnnumbered(node, `fe80::1${node.index}`)
        : raiseUplink(node, onLan(1), `fe80::1${node.index}`),
    ),
  ]);
  if (uplink === "second") await Promise.all(nodes.map((node) => addSecondUplink(router, node)));
  await Promise.all([
    router.ip(...settle(...nodes.map(({ name }) => name), "lan", "wan")),
    ...nodes.map((node) =>
      plugin.setUp(
        node,
        nodes.filter((other) => other !== node),
      ),
    ),
  ]);
  if (withXdp) await Promise.all(nodes.map((node) => allowXdp(router, node)));
  const [podOnA, client, podOnB] = await Promise.all([
    nodeA.addPod("pod-a"),
    nodeA.addPod("client"),
    nodeB.addPod("pod-b"),
  ]);
  return { router, outside, nodeA, nodeB, nodes, podOnA, podOnB, client };
}

/** Under br_netfilter, the kernel's DNAT cannot send a packet back out of the bridge's port that it came in by. */
export async function filterOnlyPodBridge(node: Host, cni: CniName): Promise<void> {
  await node.sysctl(forwardingSettings({ filterBridges: false }));
  if (cni === "bridge") await node.ip("link set cni0 type bridge nf_call_iptables 1 nf_call_ip6tables 1");
}
