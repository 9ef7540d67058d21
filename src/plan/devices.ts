import { familyOf, UNSPECIFIED } from "../model/address.ts";
import type { Family, NodeRecord } from "../model/records.ts";
import type { Hook, Link, LinkAddress } from "../native.ts";
import { type FilterPlan, isFilterExit, planFilters, vethOf } from "./filters.ts";
import type { DeviceEntry } from "./plan.ts";

/** How a client is known to be a pod. "device" goes by the kind of device that it comes in by. */
export type PodDetection =
  | { readonly by: "device" | "node-cidrs" }
  | { readonly by: "cidrs"; readonly cidrs: readonly string[] }
  | { readonly by: "bridge" | "prefix"; readonly name: string };

export interface Network {
  readonly links: readonly Link[];
  readonly addresses: readonly LinkAddress[];
  /** The devices that have someone else's BPF programs on both tc hooks. */
  readonly filtered?: ReadonlySet<number>;
  /** The devices that the default routes lead out of. */
  readonly defaultDevices?: readonly number[];
}

export interface DevicePlan {
  readonly link: Link;
  readonly entry: DeviceEntry;
  /** Someone else has tc programs on both hooks of this pod's device, and those pass nothing on to a later one. */
  readonly hasPolicy: boolean;
}

const ETHERNET = 1;
const LOOPBACK = 772;
/** ARPHRD values of devices whose packets start with the IP header: PPP, raw IP, tunnels, tun and WireGuard. */
const HEADERLESS: ReadonlySet<number> = new Set([512, 519, 768, 769, 776, 778, 823, 65534]);
/** Kinds that get whole frames from a wire or from the device below them. A physical device has no kind. */
const NOT_TUNNELS: ReadonlySet<string> = new Set([
  "",
  "veth",
  "netkit",
  "bond",
  "team",
  "bridge",
  "vlan",
  "macvlan",
  "macvtap",
  "ipvlan",
  "ipvtap",
]);
const NO_MAC = "00:00:00:00:00:00";
const GLOBAL_SCOPE = 0;
const SECONDARY_OR_DEPRECATED = 0x01 | 0x20;

/**
 * A bridge's ports have the hook and not the bridge, since br_netfilter runs prerouting between the two.
 * What lo receives has been through OUTPUT.
 */
export function hasIngressHook({ link, entry: { role } }: Pick<DevicePlan, "link" | "entry">): boolean {
  return link.kind !== "bridge" && role !== "loopback";
}

/**
 * A packet that lo receives was served at lo's egress, and one that a pod bridge receives, at the pod's port.
 * An uplink's port sees a packet before the bridge shows it to netfilter, and the bridge sees the replies.
 */
export function legacyProgramsFor({
  role,
  headerless,
  filtered,
}: Pick<DeviceEntry, "role" | "headerless" | "filtered">): Partial<Record<Hook, string>> {
  const suffix = headerless ? "_l3" : "";
  const [ingress, egress] = [`fl_ingress${suffix}`, `fl_egress${suffix}`];
  if (role === "uplink_port") return { ingress };
  if (role === "filter_exit") return { ingress: "fl_filter_exit" };
  if (role === "pod_bridge" && filtered) return { ingress: "fl_filter_exit", egress };
  return role === "loopback" || role === "pod_bridge" ? { egress } : { ingress, egress };
}

/** The kinds of device that may lead to a pod or a VM. */
export function isVirtualCable({ kind, hardware }: Link): boolean {
  return kind === "veth" || kind === "netkit" || (kind === "tun" && hardware === ETHERNET);
}

/** Whether the programs can find the IP header in the device's packets. */
export function hasKnownFraming({ hardware }: Link): boolean {
  return hardware === ETHERNET || hardware === LOOPBACK || HEADERLESS.has(hardware);
}

export function whyUnserved({ name, hardware }: Link): string {
  return `${name} gets no hook, so its clients share at most 64 backends of a Service: its link type (${hardware}) is neither Ethernet nor plain IP. Have clients come by another device.`;
}

/** A veth or tap, unless it is a nested node's uplink: that has the Node's address, a subnet or the default route. */
function leadsToPod(link: Link, own: readonly LinkAddress[], node: NodeRecord | undefined): boolean {
  const hostBits = (a: LinkAddress): number => (familyOf(a.address) === "IPv4" ? 32 : 128) - a.prefixLength;
  return isVirtualCable(link) && own.every((a) => hostBits(a) <= 2 && !node?.addresses.includes(a.address));
}

/** The source for SNAT where the kernel names none: preferably a Node address, and last a secondary or /32 one, which may be a floating VIP. */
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

export function planDevices(
  network: Network,
  node: NodeRecord | undefined,
  how: PodDetection,
): { devices: DevicePlan[]; filters: FilterPlan } {
  const global = network.addresses.filter((a) => a.scope === GLOBAL_SCOPE);
  const byLink = new Map<number, LinkAddress[]>();
  for (const address of global)
    if (!byLink.get(address.index)?.push(address)) byLink.set(address.index, [address]);
  const own = (link: Link): LinkAddress[] => byLink.get(link.index) ?? [];
  const byIndex = new Map(network.links.map((link) => [link.index, link]));
  const pods = new Set(
    network.links.filter(
      (link) => !network.defaultDevices?.includes(link.index) && leadsToPod(link, own(link), node),
    ),
  );
  const withPolicy = new Set([...pods].filter(({ index }) => network.filtered?.has(index)));
  const filters = planFilters(network.links, [...withPolicy]);
  const mastersOfOthers = new Set(
    network.links.filter((link) => !pods.has(link)).map(({ master }) => master),
  );
  // Like the kernel, a device with no address borrows one of lo's before any other.
  const onLoopback = network.links.filter(({ hardware }) => hardware === LOOPBACK).flatMap(own);
  const borrowed = (family: Family): string =>
    bestSource(onLoopback, family, node) ?? bestSource(global, family, node) ?? UNSPECIFIED[family];
  const nodeSource = { IPv4: borrowed("IPv4"), IPv6: borrowed("IPv6") };

  const holdsNodeIP = (link: Link): boolean => own(link).some((a) => node?.addresses.includes(a.address));
  const roleOf = (link: Link, bridge: Link | undefined): DeviceEntry["role"] => {
    if (link.hardware === LOOPBACK) return "loopback";
    if (pods.has(link)) return "pod";
    if (isFilterExit(link)) return "filter_exit";
    if (bridge) return "uplink_port";
    const onlyPods = link.kind === "bridge" && !mastersOfOthers.has(link.index);
    return onlyPods && !holdsNodeIP(link) ? "pod_bridge" : "uplink";
  };

  const standsFor = (link: Link, role: DeviceEntry["role"], bridge: Link | undefined): number => {
    if (role === "filter_exit") return vethOf(link);
    // A bridge with no address may hand the port's frames to any VLAN device above it.
    return role === "uplink_port" && bridge && own(bridge).length > 0 ? bridge.index : 0;
  };

  const devices = network.links.flatMap((link): DevicePlan[] => {
    const master = byIndex.get(link.master);
    const bridge = master?.kind === "bridge" ? master : undefined;
    // A bond's traffic is served where it is routed.
    const enslaved = master !== undefined && master.kind !== "vrf" && !bridge;
    if (enslaved || link.kind === "ifb" || !hasKnownFraming(link)) return [];

    const role = roleOf(link, bridge);
    const headerless = HEADERLESS.has(link.hardware);
    // On a bridge that holds the Node's address, any port may be the way out.
    const onlyPods = role === "pod" && !(master && holdsNodeIP(master));
    const entry: DeviceEntry = {
      sourceIpv4: bestSource(own(link), "IPv4", node) ?? nodeSource.IPv4,
      sourceIpv6: bestSource(own(link), "IPv6", node) ?? nodeSource.IPv6,
      role,
      bridgePort: bridge !== undefined,
      clientsArePods: clientsArePods(link, master, onlyPods, how),
      tunnel: headerless || !NOT_TUNNELS.has(link.kind),
      standsFor: standsFor(link, role, bridge),
      mac: link.mac || NO_MAC,
      headerless,
      filtered: filters.ready.has(link.index),
    };
    return [{ link, entry, hasPolicy: withPolicy.has(link) }];
  });
  return { devices, filters };
}
