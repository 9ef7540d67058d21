import { contains, familyOf, inFamily, UNSPECIFIED } from "../model/address.ts";
import {
  type Family,
  NONE,
  type ServicePort,
  type ServiceRecord,
  type SliceRecord,
} from "../model/records.ts";
import { each } from "../time-slices.ts";
import { readAnnotations } from "./annotations.ts";
import { type Place, planBackends, Targets } from "./backends.ts";
import { tooLarge } from "./limits.ts";
import {
  type Frontend,
  type FrontendKind,
  type Owner,
  type Plan,
  type PortPlan,
  transportOf,
} from "./plan.ts";
import { balancerRanges, readExternalRanges } from "./source-ranges.ts";

export interface ServiceContext extends Place {
  readonly nodeAddresses: readonly string[];
  /** Undefined honours every externalIP. */
  readonly externalIpCidrs: readonly string[] | undefined;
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

/** A pure function, which yields between steps because a Service may be large. */
export function* planService(
  service: ServiceRecord,
  slices: readonly SliceRecord[],
  context: ServiceContext,
): Generator<void, Plan> {
  const { namespace, name, uid, created } = service;
  const owner: Owner = { kind: "Service", namespace, name, uid, created, deleting: false };
  const external = yield* readExternalRanges(service);
  const refusal = tooLarge(service, slices, external?.cidrs ?? NONE);
  if (refusal) return { owner, ports: [], notices: [refusal], refused: true };
  const externalIPs: string[] = [];
  const { settings, notices } = readAnnotations(service);
  if (external?.notice) notices.push(external.notice);
  yield* each(service.externalIPs, (ip) => {
    const message = `externalIP ${ip} is not served: it is outside --external-ip-cidrs.`;
    if (context.externalIpCidrs?.some((cidr) => contains(cidr, ip)) ?? true) externalIPs.push(ip);
    else notices.push({ reason: "ExternalIPNotAllowed", message });
  });
  const targets = new Targets();
  for (const slice of slices) yield targets.add(slice);

  const ports: PortPlan[] = [];
  for (const family of service.families) {
    const ranges = yield* balancerRanges(service, family, context.nodeAddresses);
    const externalRanges = external ? inFamily(external.cidrs, family) : NONE;
    const guards = { hasSourceRanges: ranges.length > 0, hasExternalRanges: external !== undefined };
    for (const port of service.ports) {
      ports.push({
        name: {
          owner: "service",
          namespace,
          name,
          port: port.name,
          protocol: transportOf(port.protocol),
          ipVersion: family === "IPv4" ? 4 : 6,
        },
        frontends: frontendsOf(service, externalIPs, port, family, guards),
        backends: yield* planBackends(targets.of(family, port), context),
        ranges,
        externalRanges,
        affinitySeconds: service.affinitySeconds,
        settings,
      });
      yield;
    }
  }
  return { owner, ports, notices, keepsExternalRanges: external?.notice !== undefined };
}
