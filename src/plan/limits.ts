import { familyOf } from "../model/address.ts";
import { MAX_ADDRESSES, type ServiceRecord, type SliceRecord } from "../model/records.ts";
import type { Notice } from "./plan.ts";
import type { RangePort } from "./port-ranges.ts";
import { blocksOf } from "./port-spans.ts";

/** Ports multiply a Service's lists, so an object that the API server accepts can ask for billions of entries. */
const LIMITS = { frontends: 100_000, backends: 250_000, "source ranges": 250_000 } as const;

/** Too many of these close the Service's external frontends. To refuse the Service would leave them open. */
export function mostExternalRanges(ports: number): number {
  return Math.min(MAX_ADDRESSES, Math.floor(LIMITS["source ranges"] / ports));
}

/** Counts without building anything. A count may be a little too high, as when an endpoint is in two slices. */
function count(
  service: ServiceRecord,
  slices: readonly SliceRecord[],
  rangePorts: readonly RangePort[],
): Record<keyof typeof LIMITS, number> {
  const { ports, families, clusterIPs, externalIPs, loadBalancerIPs, sourceRanges } = service;
  const served = (addresses: readonly string[]): number =>
    addresses.filter((address) => families.includes(familyOf(address))).length;
  const addresses = clusterIPs.length + served(externalIPs) + served(loadBalancerIPs);
  const nodePorts = ports.filter(({ nodePort }) => nodePort !== 0).length * families.length;
  const backendsOf = (slice: SliceRecord): number =>
    families.includes(slice.family)
      ? (Math.min(slice.ports.length, ports.length) + rangePorts.length) * slice.endpoints.length
      : 0;
  const blocks = rangePorts.flatMap(({ spans }) => spans.flatMap(blocksOf)).length;
  return {
    frontends: (ports.length + blocks) * addresses + nodePorts,
    backends: slices.reduce((sum, slice) => sum + backendsOf(slice), 0),
    "source ranges": (ports.length + rangePorts.length) * served(sourceRanges),
  };
}

/** Undefined for a Service that is within the limits. */
export function tooLarge(
  service: ServiceRecord,
  slices: readonly SliceRecord[],
  rangePorts: readonly RangePort[],
): Notice | undefined {
  // The count is left out, or each change of an endpoint would make a new Event.
  const notice = (excess: string): Notice => ({
    reason: "ServiceTooLarge",
    message: `not updated: ${excess}, which is the limit. Split it.`,
  });
  if (service.overlongList) return notice(`it has more than ${MAX_ADDRESSES} ${service.overlongList}`);
  const counts = count(service, slices, rangePorts);
  const over = (Object.keys(LIMITS) as (keyof typeof LIMITS)[]).find((what) => counts[what] > LIMITS[what]);
  return over && notice(`its ports together have more than ${LIMITS[over]} ${over}`);
}
