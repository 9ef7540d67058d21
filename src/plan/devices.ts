import { familyOf } from "../model/address.ts";
import type { NodeRecord } from "../model/records.ts";
import type { Link, LinkAddress } from "../native.ts";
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
const GLOBAL_SCOPE = 0;

/**
 * A bridge's ports have the hook and not the bridge, since br_netfilter runs prerouting between the two.
 * What lo receives has been through OUTPUT.
 */
export function hasIngressHook({ link, entry: { role } }: Pick<DevicePlan, "link" | "entry">): boolean {
  return link.kind !== "bridge" && role !== "loopback";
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

function clientsArePods(link: Link, master: Link | undefined, onlyPods: boolean, how: PodDetection): boolean {
  if (how.by === "bridge") return (master ?? link).name === how.name;
  if (how.by === "prefix")
    return (master ?? link).name.startsWith(how.name) || link.name.startsWith(how.name);
  return how.by === "device" && onlyPods;
}

export function planDevices(network: Network, node: NodeRecord | undefined, how: PodDetection): DevicePlan[] {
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
  const mastersOfOthers = new Set(
    network.links.filter((link) => !pods.has(link)).map(({ master }) => master),
  );

  const holdsNodeIP = (link: Link): boolean => own(link).some((a) => node?.addresses.includes(a.address));
  const roleOf = (link: Link, bridge: Link | undefined): DeviceEntry["role"] => {
    if (link.hardware === LOOPBACK) return "loopback";
    if (pods.has(link)) return "pod";
    if (bridge) return "uplink_port";
    const onlyPods = link.kind === "bridge" && !mastersOfOthers.has(link.index);
    return onlyPods && !holdsNodeIP(link) ? "pod_bridge" : "uplink";
  };

  return network.links.flatMap((link): DevicePlan[] => {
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
      role,
      bridgePort: bridge !== undefined,
      clientsArePods: clientsArePods(link, master, onlyPods, how),
      tunnel: headerless || !NOT_TUNNELS.has(link.kind),
      headerless,
    };
    return [{ link, entry, hasPolicy: withPolicy.has(link) }];
  });
}
