import { canonicalCidr, contains, familyOf, inFamily, isLoopback } from "../model/address.ts";
import type { NodeRecord } from "../model/records.ts";
import type { Link } from "../native.ts";
import { type DevicePlan, hasKnownFraming, type Network, type PodDetection, planDevices } from "./devices.ts";
import type { NodeAddress, Wiring } from "./plan.ts";

export interface NodePolicy {
  readonly podDetection: PodDetection;
  /** Each as `nodePortLimit` gives it. Empty means every address. */
  readonly nodePortAddresses: readonly string[];
  readonly localhostNodePorts: boolean;
  readonly localhostHostPorts: boolean;
}

export interface NodePlan {
  readonly devices: readonly DevicePlan[];
  /** Devices of a kind that the programs cannot read, such as IPoIB. */
  readonly unserved: readonly Link[];
  readonly addresses: ReadonlyMap<string, NodeAddress>;
  /** The networks that the node is on. A single address, such as NodeLocal DNSCache adds, is none. */
  readonly subnets: readonly string[];
  readonly bridgeSubnets: readonly string[];
  readonly podCidrs: readonly string[];
  readonly wiring: Wiring;
}

/** fe80::/10, which each pod's veth has an address in. */
const IPV6_LINK_LOCAL = /^fe[89ab]\w:/;
const FAILED_OR_TENTATIVE = 0x08 | 0x40;

const KEYWORD_CIDRS: ReadonlyMap<string, readonly string[]> = new Map([
  ["localhost", ["127.0.0.0/8", "::1/128"]],
  ["all", ["0.0.0.0/0", "::/0"]],
]);

/** A CIDR, "localhost", "all", or "primary" for the Node's first address of each family. Undefined for other text. */
export function nodePortLimit(text: string): string | undefined {
  const word = text.trim();
  return word === "primary" || KEYWORD_CIDRS.has(word) ? word : canonicalCidr(text);
}

/** As in kube-proxy, a family that no CIDR names is not limited. */
export function servesNodePorts(
  address: string,
  node: NodeRecord | undefined,
  limits: readonly string[],
): boolean {
  const family = familyOf(address);
  const primary = node?.addresses.find((a) => familyOf(a) === family);
  const applying = limits
    .flatMap((limit) => KEYWORD_CIDRS.get(limit) ?? limit)
    .filter((limit) => limit === "primary" || familyOf(limit) === family);
  const admits = (limit: string): boolean =>
    limit === "primary" ? address === primary : contains(limit, address);
  return applying.length === 0 || applying.some(admits);
}

/** The same as CIDRs. The primary addresses must be among `serving`, which may have others that serve NodePorts. */
export function nodePortCidrs(limits: readonly string[], serving: readonly string[]): string[] {
  const cidrs = limits.flatMap((limit) => KEYWORD_CIDRS.get(limit) ?? limit);
  if (cidrs.includes("primary"))
    return [
      ...cidrs.filter((cidr) => cidr !== "primary"),
      ...serving.map((address) => `${address}/${familyOf(address) === "IPv4" ? 32 : 128}`),
    ];
  const unlimited = (KEYWORD_CIDRS.get("all") ?? []).filter(
    (all) => inFamily(cidrs, familyOf(all)).length === 0,
  );
  return [...cidrs, ...unlimited];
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

function subnetsOf(addresses: Network["addresses"]): string[] {
  const wide = addresses.filter(
    ({ address, prefixLength }) =>
      prefixLength < (familyOf(address) === "IPv4" ? 32 : 128) && !IPV6_LINK_LOCAL.test(address),
  );
  return [...new Set(wide.map(({ address, prefixLength }) => `${address}/${prefixLength}`))];
}

function podCidrs(node: NodeRecord | undefined, how: PodDetection): readonly string[] {
  if (how.by === "cidrs") return how.cidrs;
  return how.by === "node-cidrs" ? (node?.podCIDRs ?? []) : [];
}

export function planNode(seen: Network, node: NodeRecord | undefined, policy: NodePolicy): NodePlan {
  // The sort is stable. It keeps the plan from depending on which device was read last.
  const addresses = seen.addresses
    .filter((a) => (a.flags & FAILED_OR_TENTATIVE) === 0)
    .sort((a, b) => a.index - b.index);
  const network = { ...seen, addresses };
  const devices = planDevices(network, node, policy.podDetection);
  const bridges = new Set(seen.links.filter(({ kind }) => kind === "bridge").map(({ index }) => index));
  return {
    devices,
    unserved: seen.links.filter((link) => link.up && link.master === 0 && !hasKnownFraming(link)),
    addresses: planAddresses(network, node, policy),
    subnets: subnetsOf(addresses),
    bridgeSubnets: subnetsOf(addresses.filter(({ index }) => bridges.has(index))),
    podCidrs: podCidrs(node, policy.podDetection),
    wiring: { hasFilteredPods: devices.some(({ hasPolicy }) => hasPolicy) },
  };
}
