/** Who may dial a Service: by loadBalancerSourceRanges, and by the annotation for all its external frontends. */
import { canonicalCidr, contains, inFamily } from "../model/address.ts";
import { type Family, NONE, type ServiceRecord, SOURCE_RANGES_ANNOTATION } from "../model/records.ts";
import { itemsOf, shown } from "../model/text.ts";
import type { Notice, Plan } from "./plan.ts";

/**
 * As in kube-proxy, ranges that admit the node also admit the load balancer IPs: a node that holds one
 * dials it from that address.
 */
export function balancerRanges(
  service: ServiceRecord,
  family: Family,
  nodeAddresses: readonly string[],
): readonly string[] {
  if (service.sourceRanges.length === 0) return NONE;
  const ranges = inFamily(service.sourceRanges, family);
  const [nodeIP] = inFamily(nodeAddresses, family);
  const own = inFamily(service.loadBalancerIPs, family).map((ip) => `${ip}/${family === "IPv4" ? 32 : 128}`);
  const admitsNode = nodeIP !== undefined && ranges.some((range) => contains(range, nodeIP));
  return admitsNode ? [...new Set([...ranges, ...own])] : ranges;
}

export interface ExternalRanges {
  readonly cidrs: readonly string[];
  /** Set if the annotation cannot be read. There are no CIDRs then. */
  readonly notice?: Notice;
}

function unreadable(why: string): ExternalRanges {
  const effect = "Its last good ranges stay, and without any the external frontends drop every client.";
  const message = `the annotation "${SOURCE_RANGES_ANNOTATION}" cannot be read: ${why}. ${effect}`;
  return { cidrs: NONE, notice: { reason: "InvalidAnnotation", message } };
}

/** Undefined for a Service without the annotation. */
export function readExternalRanges(service: ServiceRecord, most: number): ExternalRanges | undefined {
  const written = service.annotations?.[SOURCE_RANGES_ANNOTATION];
  if (written === undefined) return undefined;
  if (typeof written !== "string")
    return unreadable(`${shown(written)} is not text with commas between CIDRs`);
  const items = itemsOf(written);
  if (items.length === 0) return unreadable("it is empty");
  if (items.length > most) return unreadable(`it has more than ${most} ranges, the limit for this Service`);
  const cidrs = new Set<string>();
  for (const item of items) {
    const cidr = canonicalCidr(item);
    if (cidr === undefined)
      return unreadable(`${shown(item)} is not a CIDR, such as 10.0.0.0/8 or 10.1.2.3/32`);
    cidrs.add(cidr);
  }
  return { cidrs: [...cidrs] };
}

/** Gives every port the ranges that any has in the maps, so that a port that is new is guarded like the others. */
export function withExternalRanges(plan: Plan, cidrs: readonly string[]): Plan {
  const byVersion = { 4: inFamily(cidrs, "IPv4"), 6: inFamily(cidrs, "IPv6") };
  const ports = plan.ports.map((port) => ({
    ...port,
    externalRanges: byVersion[port.name.ipVersion === 4 ? 4 : 6],
  }));
  return { ...plan, ports };
}
