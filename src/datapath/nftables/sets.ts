/** Every set and map of the table. An "id" is a backend's, as in a tag, and a "service" is a key of fl_services. */
import type { Family } from "../../model/records.ts";
import type { NftTableName } from "../../native-nftables.ts";
import {
  ADDRESS,
  ADDRESS_END,
  DEVICE_NAME,
  FAMILY,
  type Field,
  PORT,
  PRIORITY,
  PRIORITY_IN_INTERVAL,
  PROTOCOL,
  SLOT,
  ZONE,
} from "./fields.ts";
import { type Declaration, NftSet, type SetOptions } from "./set.ts";
import { TAG } from "./tag.ts";

export const TABLE: NftTableName = { family: "inet", name: "fairlead" };

export type FamilySets = Readonly<Record<Family, NftSet>>;

export function familySets(name: string, options: (address: Field) => SetOptions): FamilySets {
  return {
    IPv4: new NftSet(`${name}4`, options(ADDRESS.IPv4)),
    IPv6: new NftSet(`${name}6`, options(ADDRESS.IPv6)),
  };
}

const TYPEOF = {
  "meta priority": [9, 2],
  "ct zone": [12, 17, -1],
  "ct original zone": [12, 17, 0],
  "numgen inc mod 64": [23, 0, 64, 0],
  "th sport": [7, 11, 1],
  "th dport": [7, 11, 2],
  "@nh,288,32": [7, 0, 0, 2, 288, 32],
  "ip saddr": [7, 12, 11],
  "ip6 saddr": [7, 13, 8],
} as const satisfies Record<string, Declaration>;

type Expression = keyof typeof TYPEOF;

function declared(key: readonly Expression[], data: Expression): Pick<SetOptions, "typeof"> {
  return { typeof: { key: key.map((name) => TYPEOF[name]), data: TYPEOF[data] } };
}

export const BY_ZONE: SetOptions = { key: [ZONE], typeof: { key: [TYPEOF["ct original zone"]] } };
const slots: SetOptions = {
  key: [PRIORITY, SLOT],
  data: [PRIORITY],
  ...declared(["meta priority", "numgen inc mod 64"], "meta priority"),
};
/** One for each protocol, since nft 1.0.6 cannot load a rule that looks for a protocol in an interval. */
const portRanges = (protocol: string): FamilySets =>
  familySets(`${protocol}_port_ranges`, (address) => ({
    key: [address, PORT],
    data: [PRIORITY],
    intervals: true,
  }));
const byAddress = (address: Field): SetOptions => ({ key: [address, PROTOCOL, PORT], data: [PRIORITY] });
const byPort = (): SetOptions => ({ key: [PROTOCOL, PORT], data: [PRIORITY] });
const sourceRanges = (address: Field): SetOptions => ({
  key: [PRIORITY_IN_INTERVAL, address],
  intervals: true,
});
/** From a source CIDR to a destination CIDR. */
const paths = (address: Field): SetOptions => ({ key: [address, address], intervals: true });
const remembered = { dynamic: true, expires: true } as const;
/** One for each protocol, since `nft` can list at most five fields. */
const events = (protocol: string): FamilySets =>
  familySets(`${protocol}_events`, (address) => ({
    key: [address, PORT, address, PORT, PRIORITY],
    ...remembered,
  }));

export const SETS = {
  // What acts on a tag.

  /** From an id to the backend. One of port ranges has no port. */
  backends: familySets("backends", (address) => ({ key: [PRIORITY], data: [address, PORT] })),
  rangeBackends: familySets("range_backends", (address) => ({ key: [PRIORITY], data: [address] })),
  /** From the id of a UDP backend, or a drop reason, to its conntrack zone. */
  zones: new NftSet("zones", { key: [PRIORITY], data: [ZONE], ...declared(["meta priority"], "ct zone") }),
  /** The zone and address of each UDP backend that has stopped serving, until it has been silent for a stream's timeout. */
  stoppedBackends: familySets("stopped_backends", (address) => ({
    key: [ZONE, address],
    typeof: { key: [TYPEOF["ct original zone"], TYPEOF[address.size === 4 ? "ip saddr" : "ip6 saddr"]] },
    maxElements: TAG.id,
    ...remembered,
  })),
  /** The zones of those that stopped a moment ago, and may still owe an answer. */
  draining: new NftSet("draining", { ...BY_ZONE, ...remembered }),
  /** The subnets of the node's bridges, each from itself to itself. */
  bridgeSubnets: familySets("bridge_subnets", paths),

  // What finds a frontend for a packet with no tag. The data is a FRONTEND of tag.ts.

  /** The PORT_BLOCK of every frontend. With a key this short, the kernel makes the set a bitmap. */
  ports: new NftSet("ports", { key: [PORT] }),
  /** The same, of those that are not in `frontends`. */
  otherPorts: new NftSet("other_ports", { key: [PORT] }),
  frontends: familySets("frontends", byAddress),
  hostIps: familySets("host_ips", byAddress),
  nodePorts: familySets("node_ports", byPort),
  hostPorts: familySets("host_ports", byPort),
  /** The keys of those three, since before Linux 6.5 a rule cannot ask whether a map has a key. */
  hostIpKeys: familySets("host_ip_keys", (address) => ({ key: byAddress(address).key })),
  nodePortKeys: familySets("node_port_keys", () => ({ key: byPort().key })),
  hostPortKeys: familySets("host_port_keys", () => ({ key: byPort().key })),
  tcpPortRanges: portRanges("tcp"),
  udpPortRanges: portRanges("udp"),
  sctpPortRanges: portRanges("sctp"),
  nodePortAddresses: familySets("node_port_addresses", paths),
  /** The host processes that keep their address from a frontend. */
  listeners: familySets("listeners", (address) => ({ key: [address, PROTOCOL, PORT] })),

  // What picks a backend for such a packet.

  sourceRanges: familySets("source_ranges", sourceRanges),
  externalRanges: familySets("external_ranges", sourceRanges),
  podCidrs: familySets("pod_cidrs", paths),
  /** By name: a saved ruleset with the index of a device that is missing would not load. */
  uplinks: new NftSet("uplinks", { key: [DEVICE_NAME] }),
  /** Each service and set that has a backend. */
  served: new NftSet("served", { key: [PRIORITY] }),
  /** From each of those to a tag. */
  slots1: new NftSet("slots1", { key: [PRIORITY], data: [PRIORITY] }),
  /** The same with a slot's number, for a set of up to 8 backends or of more. */
  slots8: new NftSet("slots8", slots),
  slots64: new NftSet("slots64", slots),
  /** The id and address of each backend on this node. */
  localBackends: familySets("local_backends", (address) => ({ key: [PRIORITY, address] })),
  /** From the id of each UDP backend that is serving to its service. */
  udpBackends: new NftSet("udp_backends", { key: [PRIORITY], data: [PRIORITY] }),

  // The Service range.

  /** The families in which it is guarded now. */
  guarded: new NftSet("guarded", { key: [FAMILY] }),
  clusterIps: familySets("cluster_ips", (address) => ({ key: [address] })),
  otherClusterIps: familySets("other_cluster_ips", (address) => ({ key: [address] })),
  serviceCidrs: familySets("service_cidrs", paths),

  // What packets write.

  /**
   * The tag of each UDP flow that got it from the slots, by source port, port, frontend and client. nft 1.0.6 crashes on
   * a rule that writes a map with two IPv6 addresses in its key. Two frontends that end alike only evict each other.
   */
  udpFlows: {
    IPv4: new NftSet("udp_flows4", {
      key: [PORT, PORT, ADDRESS.IPv4, ADDRESS.IPv4],
      data: [PRIORITY],
      ...remembered,
    }),
    IPv6: new NftSet("udp_flows6", {
      key: [PORT, PORT, ADDRESS_END, ADDRESS.IPv6],
      data: [PRIORITY],
      ...declared(["th sport", "th dport", "@nh,288,32", "ip6 saddr"], "meta priority"),
      ...remembered,
    }),
  },
  /** The service to which a UDP frontend has just led a datagram. */
  udpFrontends: familySets("udp_frontends", (address) => ({
    key: [PRIORITY, address, PORT],
    ...remembered,
  })),
  /** The ids of the backends that have a UDP flow outside their zone. */
  unzoned: new NftSet("unzoned", { key: [PRIORITY], ...remembered }),
  /** What was decided here and not in BPF, counted by service and by drop reason. */
  connections: new NftSet("connections", { key: [PRIORITY], dynamic: true, counts: true }),
  drops: new NftSet("drops", { key: [PRIORITY], dynamic: true, counts: true }),
  /** The same one by one, each with its tag. They are kept while `fairlead monitor` renews its lease in `monitors`. */
  tcpEvents: events("tcp"),
  udpEvents: events("udp"),
  sctpEvents: events("sctp"),
  monitors: new NftSet("monitors", { key: [FAMILY], ...remembered }),
  /** The families in which the node has UDP flows of an older release that udpFlows may not know yet. */
  adopting: new NftSet("adopting", { key: [FAMILY], dynamic: true }),
  /** See yield-rules.ts. */
  deferring: new NftSet("deferring", { key: [PRIORITY], dynamic: true }),
  yielding: new NftSet("yielding", { key: [PRIORITY], ...remembered }),
  /** The families in which an upgrade is moving flows. */
  holds: new NftSet("holds", { key: [FAMILY], ...remembered }),
} as const;

export const ALL_SETS: readonly NftSet[] = Object.values(SETS).flatMap((each) =>
  each instanceof NftSet ? [each] : Object.values(each),
);

/** Ports are in `ports` and `other_ports` in aligned blocks of this many, so that a range takes few elements. */
export const PORT_BLOCK: number = 64;
