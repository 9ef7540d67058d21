import { contains, familyOf, UNSPECIFIED } from "../model/address.ts";
import type { Family, ServicePort, ServiceRecord, SliceRecord } from "../model/records.ts";
import { type Place, planBackends } from "./backends.ts";
import {
  type Frontend,
  type FrontendKind,
  type Notice,
  type Plan,
  type PortPlan,
  sctpNotice,
  type Transport,
} from "./plan.ts";

export interface ServiceContext extends Place {
  readonly nodeAddresses: readonly string[];
  /** Undefined honours every externalIP. */
  readonly externalIpCidrs: readonly string[] | undefined;
}

function inFamily(addresses: readonly string[], family: Family): string[] {
  return addresses.filter((address) => familyOf(address) === family);
}

/** A node that owns a load balancer IP dials it from that same address, so that is admitted with the node. */
function sourceRanges(service: ServiceRecord, family: Family, context: ServiceContext): string[] {
  const ranges = inFamily(service.sourceRanges, family);
  const [nodeIP] = inFamily(context.nodeAddresses, family);
  if (nodeIP === undefined || !ranges.some((range) => contains(range, nodeIP))) return ranges;
  const own = inFamily(service.loadBalancerIPs, family).map((ip) => `${ip}/${family === "IPv4" ? 32 : 128}`);
  return [...ranges, ...own];
}

function frontendsOf(
  service: ServiceRecord,
  port: ServicePort,
  family: Family,
  guarded: boolean,
): Frontend[] {
  const internal = service.internalLocal ? "local" : "cluster";
  // In-cluster clients of an external frontend act as if they had gone out to the load balancer and back.
  const frontend = (kind: FrontendKind, addr: string): Frontend => ({
    addr,
    port: kind === "node_port" ? port.nodePort : port.port,
    protocol: port.protocol.toLowerCase() as Transport,
    match: kind === "node_port" ? "node_port" : "address",
    kind,
    inside: kind === "cluster_ip" ? internal : "cluster",
    outside: kind === "cluster_ip" ? internal : service.externalLocal ? "local" : "cluster",
    guarded: guarded && kind === "load_balancer",
  });
  return [
    ...inFamily(service.clusterIPs, family).map((ip) => frontend("cluster_ip", ip)),
    ...(port.nodePort ? [frontend("node_port", UNSPECIFIED[family])] : []),
    ...inFamily(service.loadBalancerIPs, family).map((ip) => frontend("load_balancer", ip)),
    ...inFamily(service.externalIPs, family).map((ip) => frontend("external_ip", ip)),
  ];
}

function refusedExternalIPs(service: ServiceRecord, { externalIpCidrs }: ServiceContext): string[] {
  return externalIpCidrs
    ? service.externalIPs.filter((ip) => !externalIpCidrs.some((c) => contains(c, ip)))
    : [];
}

export function planService(
  declared: ServiceRecord,
  slices: readonly SliceRecord[],
  context: ServiceContext,
): Plan {
  const { namespace, name, uid, created } = declared;
  const refused = refusedExternalIPs(declared, context);
  const service = { ...declared, externalIPs: declared.externalIPs.filter((ip) => !refused.includes(ip)) };
  const notices: Notice[] = refused.map((ip) => ({
    reason: "ExternalIPNotAllowed",
    message: `externalIP ${ip} is not served: it is outside --external-ip-cidrs.`,
  }));
  const ports: PortPlan[] = [];

  for (const port of service.ports) {
    if (port.protocol === "SCTP") {
      notices.push(sctpNotice(port.port));
      continue;
    }
    const protocol = port.protocol.toLowerCase() as Transport;
    for (const family of service.families) {
      const ranges = sourceRanges(service, family, context);
      ports.push({
        name: {
          owner: "service",
          namespace,
          name,
          port: port.name,
          protocol,
          ipVersion: family === "IPv4" ? 4 : 6,
        },
        frontends: frontendsOf(service, port, family, ranges.length > 0),
        backends: planBackends(slices, family, port, context),
        ranges,
        affinitySeconds: service.affinitySeconds,
      });
    }
  }
  return { owner: { kind: "Service", namespace, name, uid, created, deleting: false }, ports, notices };
}
