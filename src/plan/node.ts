import { contains, familyOf, isLoopback, UNSPECIFIED } from "../model/address.ts";
import type { Family, NodeRecord } from "../model/records.ts";
import type { Hook, Link, LinkAddress } from "../native.ts";
import type { DeviceEntry, NodeAddress } from "./plan.ts";

/** How a client is known to be a pod. "device" goes by the kind of device that it comes in by. */
export type PodDetection =
  | { readonly by: "device" | "node-cidrs" }
  | { readonly by: "cidrs"; readonly cidrs: readonly string[] }
  | { readonly by: "bridge" | "prefix"; readonly name: string };

export interface NodePolicy {
  readonly podDetection: PodDetection;
  /** CIDRs, or "primary" for the Node's own addresses. Empty means every address. */
  readonly nodePortAddresses: readonly string[];
  readonly localhostNodePorts: boolean;
  readonly localhostHostPorts: boolean;
}

export interface Network {
  readonly links: readonly Link[];
  readonly addresses: readonly LinkAddress[];
}

export interface DevicePlan {
  readonly link: Link;
  readonly entry: DeviceEntry;
  readonly ethernet: boolean;
}

export interface NodePlan {
  readonly devices: readonly DevicePlan[];
  readonly addresses: ReadonlyMap<string, NodeAddress>;
  readonly podCidrs: readonly string[];
}

const ETHERNET = 1;
const LOOPBACK = 772;
/** ARPHRD values of devices whose packets start with the IP header: PPP, raw IP, tunnels, tun and WireGuard. */
const HEADERLESS: ReadonlySet<number> = new Set([512, 519, 768, 769, 776, 778, 823, 65534]);
/** fe80::/10, which each pod's veth has an address in. */
const IPV6_LINK_LOCAL = /^fe[89ab]\w:/;
const GLOBAL_SCOPE = 0;
const SECONDARY_OR_DEPRECATED = 0x01 | 0x20;
const FAILED_OR_TENTATIVE = 0x08 | 0x40;

/** A packet that lo receives was served at lo's egress, and one that a pod bridge receives, at the pod's port. */
export function hooksFor(role: string): readonly Hook[] {
  return role === "loopback" || role === "pod_bridge" ? ["egress"] : ["egress", "ingress"];
}

/** A veth or tap, unless it is a nested node's uplink: that has the Node's address, or a subnet. */
function leadsToPod(link: Link, own: readonly LinkAddress[], node: NodeRecord | undefined): boolean {
  const virtual =
    link.kind === "veth" || link.kind === "netkit" || (link.kind === "tun" && link.hardware === ETHERNET);
  const hostBits = (a: LinkAddress): number => (familyOf(a.address) === "IPv4" ? 32 : 128) - a.prefixLength;
  return virtual && own.every((a) => hostBits(a) <= 2 && !node?.addresses.includes(a.address));
}

/** The source for SNAT: preferably a Node address, and last a secondary or /32 one, which may be a floating VIP. */
function bestSource(
  own: readonly LinkAddress[],
  family: Family,
  node: NodeRecord | undefined,
): string | undefined {
  const rank = (a: LinkAddress): number =>
    Number(!node?.addresses.includes(a.address)) * 4 +
    Number((a.flags & SECONDARY_OR_DEPRECATED) !== 0) * 2 +
    Number(a.prefixLength === (family === "IPv4" ? 32 : 128));
  return own.filter((a) => familyOf(a.address) === family).sort((a, b) => rank(a) - rank(b))[0]?.address;
}

function clientsArePods(link: Link, master: Link | undefined, onlyPods: boolean, how: PodDetection): boolean {
  if (how.by === "bridge") return (master ?? link).name === how.name;
  if (how.by === "prefix")
    return (master ?? link).name.startsWith(how.name) || link.name.startsWith(how.name);
  return how.by === "device" && onlyPods;
}

function planDevices(network: Network, node: NodeRecord | undefined, policy: NodePolicy): DevicePlan[] {
  const global = network.addresses.filter((a) => a.scope === GLOBAL_SCOPE);
  const byLink = new Map<number, LinkAddress[]>();
  for (const address of global)
    if (!byLink.get(address.index)?.push(address)) byLink.set(address.index, [address]);
  const own = (link: Link): LinkAddress[] => byLink.get(link.index) ?? [];
  const byIndex = new Map(network.links.map((link) => [link.index, link]));
  const pods = new Set(network.links.filter((link) => leadsToPod(link, own(link), node)));
  const mastersOfOthers = new Set(
    network.links.filter((link) => !pods.has(link)).map(({ master }) => master),
  );
  const nodeSource = { IPv4: bestSource(global, "IPv4", node), IPv6: bestSource(global, "IPv6", node) };

  const holdsNodeIP = (link: Link): boolean => own(link).some((a) => node?.addresses.includes(a.address));
  const roleOf = (link: Link): DeviceEntry["role"] => {
    if (link.hardware === LOOPBACK) return "loopback";
    if (pods.has(link)) return "pod";
    const onlyPods = link.kind === "bridge" && !mastersOfOthers.has(link.index);
    return onlyPods && !holdsNodeIP(link) ? "pod_bridge" : "uplink";
  };

  return network.links.flatMap((link): DevicePlan[] => {
    const master = byIndex.get(link.master);
    const role = roleOf(link);
    const bridgePort = master?.kind === "bridge";
    const ethernet = link.hardware === ETHERNET || link.hardware === LOOPBACK;
    // A bond's or a bridge's traffic is served where it is routed. Only a pod's port needs its own hooks.
    const enslaved = master !== undefined && master.kind !== "vrf" && !(bridgePort && role === "pod");
    if (enslaved || link.kind === "ifb" || !(ethernet || HEADERLESS.has(link.hardware))) return [];

    const source = (family: Family): string =>
      bestSource(own(link), family, node) ?? nodeSource[family] ?? UNSPECIFIED[family];
    // On a bridge that holds the Node's address, any port may be the way out.
    const entry: DeviceEntry = {
      sourceIpv4: source("IPv4"),
      sourceIpv6: source("IPv6"),
      role,
      bridgePort,
      clientsArePods: clientsArePods(
        link,
        master,
        role === "pod" && !(master && holdsNodeIP(master)),
        policy.podDetection,
      ),
    };
    return [{ link, entry, ethernet }];
  });
}

/** As in kube-proxy, a family that no CIDR names is not limited. */
export function servesNodePorts(
  address: string,
  node: NodeRecord | undefined,
  limits: readonly string[],
): boolean {
  const family = familyOf(address);
  const primary = node?.addresses.find((a) => familyOf(a) === family);
  const applying = limits.filter((limit) => limit === "primary" || familyOf(limit) === family);
  const admits = (limit: string): boolean =>
    limit === "primary" ? address === primary : contains(limit, address);
  return applying.length === 0 || applying.some(admits);
}

function planAddresses(
  network: Network,
  node: NodeRecord | undefined,
  policy: NodePolicy,
): NodePlan["addresses"] {
  const addresses = new Map<string, NodeAddress>();
  for (const { address } of network.addresses) {
    if (addresses.has(address) || IPV6_LINK_LOCAL.test(address)) continue;
    const loopback = isLoopback(address);
    addresses.set(address, {
      nodePorts:
        servesNodePorts(address, node, policy.nodePortAddresses) && (!loopback || policy.localhostNodePorts),
      hostPorts: !loopback || policy.localhostHostPorts,
    });
  }
  return addresses;
}

function podCidrs(node: NodeRecord | undefined, how: PodDetection): readonly string[] {
  if (how.by === "cidrs") return how.cidrs;
  return how.by === "node-cidrs" ? (node?.podCIDRs ?? []) : [];
}

export function planNode(seen: Network, node: NodeRecord | undefined, policy: NodePolicy): NodePlan {
  // The sort is stable. It keeps the choice of a source from depending on which device was read last.
  const addresses = seen.addresses
    .filter((a) => (a.flags & FAILED_OR_TENTATIVE) === 0)
    .sort((a, b) => a.index - b.index);
  const network = { ...seen, addresses };
  return {
    devices: planDevices(network, node, policy),
    addresses: planAddresses(network, node, policy),
    podCidrs: podCidrs(node, policy.podDetection),
  };
}
