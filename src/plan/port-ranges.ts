/** The annotation that serves ranges of ports, each to the same port of a backend. */
import { portRangesOf } from "../model/port-ranges.ts";
import {
  NONE,
  PORT_RANGES_ANNOTATION,
  type Protocol,
  type ServicePort,
  type ServiceRecord,
} from "../model/records.ts";
import { firstFew } from "../model/text.ts";
import { ignored } from "./annotations.ts";
import type { Frontend, Notice, PortSpan } from "./plan.ts";
import { merged } from "./port-spans.ts";

/** What a Service's ranges of one protocol are planned as. Its number and NodePort are 0. */
export interface RangePort extends ServicePort {
  readonly spans: readonly PortSpan[];
}

/** No declared port can have this name. */
export const RANGES_PORT_NAME = "(ranges)";
const PROTOCOLS: readonly Protocol[] = ["TCP", "UDP", "SCTP"];

export function readPortRanges(service: ServiceRecord): { ports: readonly RangePort[]; notice?: Notice } {
  const { ranges, fault } = portRangesOf(service);
  if (fault !== undefined) return { ports: NONE, notice: ignored(PORT_RANGES_ANNOTATION, fault) };
  if (ranges.length === 0) return { ports: NONE };
  const ports = PROTOCOLS.map((protocol) => {
    const spans = ranges
      .filter((range) => range.protocol === protocol)
      .map(({ first, last }) => ({ first, last }));
    return { name: RANGES_PORT_NAME, protocol, port: 0, nodePort: 0, spans: merged(spans) };
  });
  return { ports: ports.filter(({ spans }) => spans.length > 0) };
}

/** Undefined if it is not known. */
export type IsNodeAddress = (address: string) => boolean | undefined;

/**
 * Turns the frontends that a port would have into those of ranges. A range on a Node's address could capture SSH or
 * its kubelet. So while the Nodes are not known, it applies to no address that a user or a load balancer has chosen.
 */
export function asRanges(
  frontends: readonly Frontend[],
  { spans }: RangePort,
  isNodeAddress: IsNodeAddress,
): Frontend[] {
  return frontends
    .filter(({ addr, kind }) => !(isNodeAddress(addr) ?? kind !== "cluster_ip"))
    .map((frontend) => ({ ...frontend, match: "port_range", spans }));
}

export function nodeAddressNotices(
  { clusterIPs, loadBalancerIPs, externalIPs }: ServiceRecord,
  isNodeAddress: IsNodeAddress,
): Notice[] {
  const ofNodes = [...new Set([...clusterIPs, ...loadBalancerIPs, ...externalIPs])].filter(isNodeAddress);
  const message = `the port ranges are not served on ${firstFew(ofNodes)}: a Node has that address. Use a VIP.`;
  return ofNodes.length > 0 ? [{ reason: "PortRangeOnNodeAddress", message }] : [];
}
