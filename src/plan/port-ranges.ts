/** The annotation that serves ranges of ports, each to the same port of a backend. */
import {
  PORT_RANGES_ANNOTATION,
  type Protocol,
  type ServicePort,
  type ServiceRecord,
} from "../model/records.ts";
import { firstFew, itemsOf, shown } from "../model/text.ts";
import { ignored } from "./annotations.ts";
import type { Frontend, Notice, PortSpan } from "./plan.ts";
import { merged } from "./port-spans.ts";

/** What a Service's ranges of one protocol are planned as. Its number and NodePort are 0. */
export interface RangePort extends ServicePort {
  readonly spans: readonly PortSpan[];
}

/** No declared port can have this name. */
const NAME = "(ranges)";
const MAX_RANGES = 100;
const PROTOCOLS: readonly Protocol[] = ["TCP", "UDP", "SCTP"];

/** As in a Service's ports, the protocol is TCP unless it is given. */
function readRange(text: string): (PortSpan & { protocol: string }) | undefined {
  const [, first = "", last = first, protocol = "TCP"] =
    /^(\d{1,5})(?:-(\d{1,5}))?(?:\/(TCP|UDP|SCTP))?$/.exec(text.toUpperCase()) ?? [];
  const range = { first: Number(first), last: Number(last), protocol };
  return range.first >= 1 && range.first <= range.last && range.last <= 65535 ? range : undefined;
}

export function readPortRanges({ annotations }: ServiceRecord): {
  ports: readonly RangePort[];
  notice?: Notice;
} {
  const written = annotations?.[PORT_RANGES_ANNOTATION];
  if (written === undefined) return { ports: [] };
  const bad = (why: string): { ports: []; notice: Notice } => ({
    ports: [],
    notice: ignored(PORT_RANGES_ANNOTATION, why),
  });
  if (typeof written !== "string") return bad(`${shown(written)} is not text with commas between ranges`);
  const items = itemsOf(written);
  if (items.length > MAX_RANGES) return bad(`it has more than ${MAX_RANGES} ranges`);
  const wrong = items.find((item) => !readRange(item));
  if (wrong !== undefined)
    return bad(`${shown(wrong)} is not a rising range of ports from 1 to 65535, such as 10000-20000/udp`);
  const ranges = items.flatMap((item) => readRange(item) ?? []);
  const ports = PROTOCOLS.map((protocol) => {
    const spans = ranges
      .filter((range) => range.protocol === protocol)
      .map(({ first, last }) => ({ first, last }));
    return { name: NAME, protocol, port: 0, nodePort: 0, spans: merged(spans) };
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
