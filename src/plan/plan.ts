import { withPort } from "../model/address.ts";
import type { ObjectRecord, Protocol } from "../model/records.ts";
import { joined } from "../model/text.ts";

/** What the planner makes of the records, and the datapath writes into the maps. */

export const TRANSPORTS = ["tcp", "udp", "sctp"] as const;
export type Transport = (typeof TRANSPORTS)[number];
export type BackendSet = "cluster" | "local";
export type FrontendKind = "cluster_ip" | "node_port" | "load_balancer" | "external_ip" | "host_port";

export interface FrontendKey {
  /** 0.0.0.0 or :: means every address of the node. */
  readonly addr: string;
  /** 0 for port ranges. All those of one address and protocol have one key, and are shared out under it. */
  readonly port: number;
  readonly protocol: Transport;
  readonly match: "address" | "node_port" | "host_port" | "port_range";
}

export interface PortSpan {
  readonly first: number;
  readonly last: number;
}

export interface Frontend extends FrontendKey {
  readonly kind: FrontendKind;
  /** The set for pods and the node. */
  readonly inside: BackendSet;
  readonly outside: BackendSet;
  /** Whether the port's `ranges` apply, and whether its `externalRanges` do. With none, they admit nobody. */
  readonly hasSourceRanges: boolean;
  readonly hasExternalRanges: boolean;
  /** Only for the match "port_range". They are in order, and do not overlap. */
  readonly spans?: readonly PortSpan[];
}

/** "terminating" still serves, and "serving" is neither ready nor terminating. */
export type BackendState = "ready" | "terminating" | "serving" | "down";

/** A backend in neither set gets no new flows. It keeps its UDP flows unless it is down. */
export interface Backend {
  readonly state: BackendState;
  /** Empty when the slice does not say. */
  readonly node: string;
  readonly addr: string;
  /** 0 behind port ranges: the port that was dialled. */
  readonly port: number;
  readonly onThisNode: boolean;
  readonly inClusterSet: boolean;
  readonly inLocalSet: boolean;
  /** Tells a new pod from the last one at this address. */
  readonly pod?: number | undefined;
  /** Where shares are uneven, the backends of one group are alike, and may take each other's connections. */
  readonly group?: number | undefined;
  /** When it became usable, if a feature needs that. In tenths of a second on the monotonic clock. */
  readonly joined?: number | undefined;
}

/** Backends that get a share of a port's connections together, however many they are. */
export interface Pool {
  readonly weight: number;
  /** By `backendId`, each with the sets that it would be in if this pool were the only one. */
  readonly backends: ReadonlyMap<string, Backend>;
}

/** How many slots of a set each backend has, by its `backendId`. */
export type SlotCounts = ReadonlyMap<string, number>;

export interface PortName {
  readonly owner: "service" | "pod";
  readonly namespace: string;
  readonly name: string;
  readonly port: string;
  readonly protocol: Transport;
  readonly ipVersion: number;
}

export const CLIENT_ADDRESS_MODES = ["auto", "hide", "keep"] as const;
export type ClientAddressMode = (typeof CLIENT_ADDRESS_MODES)[number];

export const ALGORITHMS = ["random", "maglev", "round-robin", "least-connections"] as const;
export type Algorithm = (typeof ALGORITHMS)[number];

/** What a Service's annotations choose. */
export interface ServiceSettings {
  readonly clientAddress: "default" | ClientAddressMode;
  readonly socketLb: "default" | "all" | "host";
  readonly algorithm: "default" | Algorithm;
  readonly failover: "default" | "true" | "false";
}

/** What the annotation says, or else the flag. A port with no entry has none. */
export function algorithmOf(
  settings: ServiceSettings | undefined,
  byDefault: Algorithm | undefined,
): Algorithm | undefined {
  return settings?.algorithm === "default" ? byDefault : settings?.algorithm;
}

/** One port of a Service in one family, or its port ranges of one protocol, or one hostPort. */
export interface PortPlan {
  readonly name: PortName;
  readonly frontends: readonly Frontend[];
  /** By `backendId`. */
  readonly backends: ReadonlyMap<string, Backend>;
  /** loadBalancerSourceRanges, each once. */
  readonly ranges: readonly string[];
  /** The annotation's source ranges, for all external frontends. */
  readonly externalRanges: readonly string[];
  readonly affinitySeconds: number;
  readonly settings: ServiceSettings;
  /** The Service has endpoints, and none of them has this port. Only `explain` asks. */
  readonly podsLackPort: boolean;
  /** If not 0, TCP takes the packet path, so that it can be reset once its backend has not served for this long. */
  readonly drainMs?: number;
  /** How many ready backends are in no set until those that topology hints prefer have failed. */
  readonly standby?: number;
  /** Either of these two asks for uneven shares. All that are in a pool must be in `backends` too. */
  readonly pools?: readonly Pool[];
  /** By `backendId`, for those that get only a part of their share. */
  readonly fractions?: ReadonlyMap<string, number>;
  /** Where shares are uneven, these members get none. */
  readonly withheld?: Readonly<Record<BackendSet, ReadonlySet<string>>>;
  /** What shares.ts makes of those three. By default each member of a set has one slot. */
  readonly slots?: Readonly<Record<BackendSet, SlotCounts | undefined>>;
}

export interface Owner extends ObjectRecord {
  readonly kind: "Service" | "Pod";
  readonly deleting: boolean;
}

/** What a notice is about. A Node has no namespace. */
export interface Subject extends Pick<ObjectRecord, "namespace" | "name" | "uid"> {
  readonly kind: Owner["kind"] | "Node";
}

/** The uid is the Node's name, as in the kubelet's Events, so that `kubectl describe node` finds ours. */
export function nodeSubject(name: string): Subject {
  return { kind: "Node", namespace: "", name, uid: name };
}

/** Something that the owner's author should know. It becomes a log line and an Event. */
export interface Notice {
  readonly reason: string;
  readonly message: string;
  /** Set for a fault of this node. Without it, all nodes share one Event. */
  readonly thisNodeOnly?: boolean;
  /** When it began, if its Event is written later than that. */
  readonly since?: Date;
}

export interface Plan {
  readonly owner: Owner;
  readonly ports: readonly PortPlan[];
  readonly notices: readonly Notice[];
  /** The owner is past a limit, and whatever the maps hold for it stays. */
  readonly refused?: boolean;
  /** The annotation with its source ranges cannot be read, and those that the maps hold stay. */
  readonly keepsExternalRanges?: boolean;
  /** The keys of the Services whose endpoints get its new connections, if those are not just its own. */
  readonly endpointsOf?: readonly string[];
}

export interface NodeAddress {
  readonly nodePorts: boolean;
  readonly hostPorts: boolean;
}

export interface DeviceEntry {
  readonly role: "uplink" | "pod" | "pod_bridge" | "loopback" | "uplink_port";
  readonly bridgePort: boolean;
  readonly clientsArePods: boolean;
  readonly tunnel: boolean;
  readonly headerless: boolean;
}

export interface Wiring {
  readonly hasFilteredPods: boolean;
}

const TRANSPORT_OF: Readonly<Record<Protocol, Transport>> = { TCP: "tcp", UDP: "udp", SCTP: "sctp" };

export function transportOf(protocol: Protocol): Transport {
  return TRANSPORT_OF[protocol];
}

export function isIn(backend: Backend, set: BackendSet): boolean {
  return set === "cluster" ? backend.inClusterSet : backend.inLocalSet;
}

export function portId({ owner, namespace, name, port, protocol, ipVersion }: PortName): string {
  return joined(owner, " ", namespace, "/", name, ":", port, " ", protocol, ipVersion);
}

export function frontendId(key: FrontendKey): string {
  return joined(key.addr, " ", key.port, "/", key.protocol, " ", key.match);
}

export function backendId(endpoint: { readonly addr: string; readonly port: number }): string {
  return withPort(endpoint.addr, endpoint.port);
}

/** Takes a `frontendId`. */
export function isPortRanges(id: string): boolean {
  return id.endsWith(" port_range");
}
