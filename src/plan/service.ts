import { contains, familyOf, inFamily, UNSPECIFIED } from "../model/address.ts";
import {
  type Family,
  NONE,
  type ServicePort,
  type ServiceRecord,
  type SliceRecord,
} from "../model/records.ts";
import { type Annotation, DEFAULT_SETTINGS, readAnnotations } from "./annotations.ts";
import { type Place, planBackends, Targets } from "./backends.ts";
import { mostExternalRanges, tooLarge } from "./limits.ts";
import {
  type Frontend,
  type FrontendKind,
  type Notice,
  type Owner,
  type Plan,
  type PortPlan,
  transportOf,
} from "./plan.ts";
import {
  asRanges,
  type IsNodeAddress,
  nodeAddressNotices,
  type RangePort,
  readPortRanges,
} from "./port-ranges.ts";
import { balancerRanges, type ExternalRanges, readExternalRanges } from "./source-ranges.ts";

export interface ServiceContext extends Place {
  readonly nodeAddresses: readonly string[];
  readonly isNodeAddress: IsNodeAddress;
  readonly allowExternalIps: boolean;
  /** Undefined honours every externalIP. */
  readonly externalIpCidrs: readonly string[] | undefined;
  /** The features' annotations. */
  readonly annotations?: readonly Annotation[] | undefined;
}

function frontendsOf(
  service: ServiceRecord,
  externalIPs: readonly string[],
  port: ServicePort,
  family: Family,
  { hasSourceRanges, hasExternalRanges }: Pick<Frontend, "hasSourceRanges" | "hasExternalRanges">,
): Frontend[] {
  const internal = service.internalLocal ? "local" : "cluster";
  // In-cluster clients of an external frontend act as if they had gone out to the load balancer and back.
  const frontend = (kind: FrontendKind, addr: string): Frontend => ({
    addr,
    port: kind === "node_port" ? port.nodePort : port.port,
    protocol: transportOf(port.protocol),
    match: kind === "node_port" ? "node_port" : "address",
    kind,
    inside: kind === "cluster_ip" ? internal : "cluster",
    outside: kind === "cluster_ip" ? internal : service.externalLocal ? "local" : "cluster",
    hasSourceRanges: hasSourceRanges && kind === "load_balancer",
    hasExternalRanges: hasExternalRanges && kind !== "cluster_ip",
  });
  const frontends: Frontend[] = [];
  const add = (kind: FrontendKind, addresses: readonly string[]): void => {
    for (const addr of addresses) if (familyOf(addr) === family) frontends.push(frontend(kind, addr));
  };
  add("cluster_ip", service.clusterIPs);
  if (port.nodePort) add("node_port", [UNSPECIFIED[family]]);
  add("load_balancer", service.loadBalancerIPs);
  add("external_ip", externalIPs);
  return frontends;
}

/** Adds a notice for each of the others. */
function allowedExternalIPs(service: ServiceRecord, context: ServiceContext, notices: Notice[]): string[] {
  if (!context.allowExternalIps && service.externalIPs.length > 0) {
    const message = "its externalIPs are not served: the feature gate AllowServiceExternalIPs is off.";
    notices.push({ reason: "ExternalIPNotAllowed", message });
    return [];
  }
  return service.externalIPs.filter((ip) => {
    if (context.externalIpCidrs?.some((cidr) => contains(cidr, ip)) ?? true) return true;
    const message = `externalIP ${ip} is not served: it is outside --external-ip-cidrs.`;
    notices.push({ reason: "ExternalIPNotAllowed", message });
    return false;
  });
}

/** What all ports of a Service have in common. */
interface Shared {
  readonly service: ServiceRecord;
  readonly context: ServiceContext;
  readonly externalIPs: readonly string[];
  readonly targets: Targets;
  readonly external: ExternalRanges | undefined;
}

function planFamily(
  family: Family,
  ports: readonly (ServicePort | RangePort)[],
  { service, context, externalIPs, targets, external }: Shared,
): PortPlan[] {
  const { namespace, name, affinitySeconds } = service;
  const ranges = balancerRanges(service, family, context.nodeAddresses);
  const externalRanges = external ? inFamily(external.cidrs, family) : NONE;
  const guards = { hasSourceRanges: ranges.length > 0, hasExternalRanges: external !== undefined };
  const ipVersion = family === "IPv4" ? 4 : 6;
  return ports.map((port) => {
    const frontends = frontendsOf(service, externalIPs, port, family, guards);
    const protocol = transportOf(port.protocol);
    return {
      name: { owner: "service", namespace, name, port: port.name, protocol, ipVersion },
      frontends: "spans" in port ? asRanges(frontends, port, context.isNodeAddress) : frontends,
      backends: planBackends(targets.of(family, port), context),
      ranges,
      externalRanges,
      affinitySeconds,
      settings: DEFAULT_SETTINGS,
      podsLackPort: targets.lack(family, port),
    };
  });
}

export function planService(
  service: ServiceRecord,
  slices: readonly SliceRecord[],
  context: ServiceContext,
): Plan {
  const { namespace, name, uid, created } = service;
  const owner: Owner = { kind: "Service", namespace, name, uid, created, deleting: false };
  const { ports: rangePorts, notice: rangeNotice } = readPortRanges(service);
  const refusal = tooLarge(service, slices, rangePorts);
  if (refusal) return { owner, ports: [], notices: [refusal], refused: true };
  const external = readExternalRanges(service, mostExternalRanges(service.ports.length + rangePorts.length));
  const { changes, notices } = readAnnotations(service, context.annotations ?? NONE);
  for (const notice of [external?.notice, rangeNotice]) if (notice) notices.push(notice);
  if (rangePorts.length > 0) notices.push(...nodeAddressNotices(service, context.isNodeAddress));
  const externalIPs = allowedExternalIPs(service, context, notices);

  const shared = { service, context, externalIPs, targets: new Targets(slices), external };
  let ports = service.families.flatMap((family) =>
    planFamily(family, [...service.ports, ...rangePorts], shared),
  );
  for (const change of changes) ports = ports.map(change);
  return { owner, ports, notices, keepsExternalRanges: external?.notice !== undefined };
}
