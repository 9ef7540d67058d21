import type {
  Algorithm,
  BackendSet,
  BackendState,
  ClientAddressMode,
  DeviceEntry,
  FrontendKey,
  FrontendKind,
  NodeAddress,
  PortName,
  PortSpan,
  ServiceSettings,
  Transport,
  Wiring,
} from "../../plan/plan.ts";

/** The structs of bpf/lib/layout.h, as the codecs show them. A test holds these against the object's BTF. */

export interface Endpoint {
  addr: string;
  port: number;
}

export interface FrontendEntry {
  service: number;
  kind: FrontendKind;
  inside: BackendSet;
  outside: BackendSet;
  hasSourceRanges: boolean;
  hasExternalRanges: boolean;
}

export interface PortBlockKey {
  prefixLength: number;
  addr: string;
  protocol: Transport;
  portBytes: number[];
}

export interface PortBlock {
  frontend: FrontendEntry;
  ports: PortSpan;
}

export interface ServiceEntry extends ServiceSettings {
  clusterCount: number;
  localCount: number;
  affinitySeconds: number;
  podsLackPort: boolean;
  weighted: boolean;
  standby: number;
  drainMs: number;
}

export interface BackendEntry {
  state: BackendState;
  node: string;
  onThisNode: boolean;
  inClusterSet: boolean;
  inLocalSet: boolean;
  id: number;
  zone: number;
  pod: number;
  group: number;
  joined: number;
}

export interface BackendKey {
  service: number;
  endpoint: Endpoint;
}

export interface Target extends Endpoint {
  protocol: Transport | "any";
}

export interface CidrKey {
  prefixLength: number;
  addr: string;
}

export type ClusterIpUse = "served" | "left_alone";

export interface AddressBounds {
  addr: string;
  freeBits: number[];
}

export interface PortUse {
  tcpFrontend: boolean;
  udpFrontend: boolean;
  udpOrSctpBackend: boolean;
  sctpFrontend: boolean;
}

export interface Timeouts {
  tcpEstablished: number;
  tcpHalfClosed: number;
  tcpClosed: number;
  udp: number;
  udpStream: number;
  sctp: number;
}

export type ReplyPath = "device" | "sender" | "route";

export interface Settings {
  udpStreamSeconds: number;
  nodeNetns: bigint;
  podSockets: boolean;
  masqueradeAll: boolean;
  clientAddress: ClientAddressMode;
  algorithm: Algorithm;
  failover: boolean;
}

export interface LeaseEntry {
  nextLook: bigint;
  proxySince: bigint;
  proxyHealth: Endpoint;
  proxyMetrics: Endpoint;
  deferring: boolean;
}

export interface Tuple {
  src: string;
  dst: string;
  sport: number;
  dport: number;
  protocol: Transport;
}

export interface UdpFlow {
  backend: BackendKey;
  tag: number;
  features: number;
  started: bigint;
  seen: bigint;
  checked: bigint;
}

export type Origin = "pod" | "node" | "outside";

export interface Event {
  time: bigint;
  dialled: Tuple;
  to: Tuple;
  service: number;
  reason: string;
  kind: "connect" | "flow" | "move" | "drop";
  origin: Origin;
  outcome: "none" | "connected" | "refused" | "timeout" | "no_backend" | "denied";
  handshakeUs: number;
  cgroup: bigint;
}

/** The key and value of each map that the agent reads or writes. A feature adds its own to this interface. */
export interface Layout {
  frontends: [FrontendKey, FrontendEntry];
  services: [number, ServiceEntry];
  names: [number, PortName];
  slots: [{ service: number; slot: number; set: BackendSet }, Endpoint];
  backends: [BackendKey, BackendEntry];
  ranges: [CidrKey & { service: number }, boolean];
  ext_ranges: [CidrKey & { service: number }, boolean];
  ports: [number, PortUse];
  port_ranges: [PortBlockKey, PortBlock];
  port_spans: [number, Record<Transport, PortSpan>];
  cluster_ips: [string, ClusterIpUse];
  svc_cidrs: [CidrKey, boolean];
  svc_bounds: [number, { ipv4: AddressBounds; ipv6: AddressBounds }];
  zones: [number, number];
  affinity: [{ service: number; client: string }, { endpoint: Endpoint; used: bigint }];
  udp_flows: [Tuple, UdpFlow];
  udp_streams: [Tuple, UdpFlow];
  version: [number, bigint];
  settings: [number, Settings];
  lease: [number, LeaseEntry];
  addresses: [string, NodeAddress];
  devices: [number, DeviceEntry];
  wiring: [number, Wiring];
  pod_cidrs: [CidrKey, boolean];
  connections: [number, bigint];
  /** Entry 0 is the time at which the monitor's lease ends, and entry 1 counts lost events. */
  monitor: [number, bigint];
  /** The values are sums over all CPUs. */
  drops: [string, bigint];
}

/** A source range's prefix comes after the service id. */
const ID_BITS = 32;

/** An IPv4 prefix comes after the 96 bits that map it into IPv6. */
function mappedBits(addr: string): number {
  return addr.includes(":") ? 0 : 96;
}

export function cidrKey(cidr: string): CidrKey {
  const [addr = "", length] = cidr.split("/");
  return { prefixLength: Number(length) + mappedBits(addr), addr };
}

export function rangeKey(service: number, cidr: string): Layout["ranges"][0] {
  const { prefixLength, addr } = cidrKey(cidr);
  return { prefixLength: prefixLength + ID_BITS, service, addr };
}

export function cidrOf({ addr, prefixLength }: CidrKey): string {
  return `${addr}/${prefixLength - mappedBits(addr)}`;
}

export function cidrOfRange({ addr, prefixLength }: Layout["ranges"][0]): string {
  return cidrOf({ addr, prefixLength: prefixLength - ID_BITS });
}
