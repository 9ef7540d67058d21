import type {
  BackendSet,
  BackendState,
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
}

export interface BackendEntry {
  state: BackendState;
  node: string;
  onThisNode: boolean;
  inClusterSet: boolean;
  inLocalSet: boolean;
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

export type XdpState = "on" | "no_driver" | "busy" | "no_transmit";

export interface Timeouts {
  tcpOpening: number;
  tcpEstablished: number;
  tcpHalfClosed: number;
  tcpClosed: number;
  udp: number;
  udpStream: number;
  tcpUnackedData: number;
  tcpUnackedFin: number;
  sctp: number;
}

export type ReplyPath = "device" | "sender" | "route";

export interface Settings {
  nodeNetns: bigint;
  natSecret: bigint;
  seconds: Timeouts;
  firstNatPort: number;
  lastNatPort: number;
  podSockets: boolean;
  masqueradeAll: boolean;
  spillNatPorts: boolean;
  hideClients: boolean;
  replyPath: ReplyPath;
}

export interface Tuple {
  src: string;
  dst: string;
  sport: number;
  dport: number;
  protocol: Transport;
  hook: "ingress" | "egress";
}

export interface FlowEntry {
  translation: {
    to: Tuple;
    service: number;
    ifindex: number;
    replyMacs: number[];
    exit: "stack" | "route" | "client" | "node" | "hairpin";
    side: "client" | "backend";
    origin: "pod" | "node" | "outside";
    podDevice: boolean;
    backendOnThisNode: boolean;
    masquerade: boolean;
    kind: "service" | "direct";
    followsClosed: boolean;
  };
  phase: "silent" | "opening" | "open" | "finished" | "reset";
  hasSent: boolean;
  hasAcked: boolean;
  started: bigint;
  seen: bigint;
  checked: bigint;
  sent: number;
  acked: number;
  ref: { id: number; generation: number };
}

export interface FlowTableEntry {
  idsUsed: number;
  sweepNext: number;
  sweepBudget: number;
  scanNext: number;
  scanAfter: bigint;
  cautiousScanAfter: bigint;
  scanSpared: number;
  sweptNs: bigint;
  finished: number;
  unanswered: number;
  handshakes: number;
  fullAt: bigint;
  noNatPortAt: bigint;
}

export interface Event {
  time: bigint;
  dialled: Tuple;
  to: Tuple;
  service: number;
  reason: string;
  kind: "connect" | "flow" | "move" | "drop";
  origin: FlowEntry["translation"]["origin"];
}

/** The key and value of each map that the agent reads or writes. */
export interface Layout {
  frontends: [FrontendKey, FrontendEntry];
  services: [number, ServiceEntry];
  names: [number, PortName];
  slots: [{ service: number; slot: number; set: BackendSet }, Endpoint];
  backends: [{ service: number; endpoint: Endpoint }, BackendEntry];
  ranges: [CidrKey & { service: number }, boolean];
  ext_ranges: [CidrKey & { service: number }, boolean];
  ports: [number, PortUse];
  port_ranges: [PortBlockKey, PortBlock];
  port_spans: [number, Record<Transport, PortSpan>];
  cluster_ips: [string, ClusterIpUse];
  svc_cidrs: [CidrKey, boolean];
  svc_bounds: [number, { ipv4: AddressBounds; ipv6: AddressBounds }];
  version: [number, bigint];
  settings: [number, Settings];
  addresses: [string, NodeAddress];
  devices: [number, DeviceEntry];
  wiring: [number, Wiring];
  macs: [string, boolean];
  pod_cidrs: [CidrKey, boolean];
  flows: [Tuple, FlowEntry];
  flow_ports: [number, { to: boolean; from: boolean; spilled: boolean }];
  flow_table: [number, FlowTableEntry];
  handover: [number, "none" | "attaching" | "importing"];
  connections: [number, bigint];
  /** Entry 0 is the time at which the monitor's lease ends, and entry 1 counts lost events. */
  monitor: [number, bigint];
  xdp_devices: [number, XdpState];
  /** The values of these two are sums over all CPUs. */
  xdp_packets: [number, bigint];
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
