import { FAMILIES } from "../../model/address.ts";
import {
  type Conntrack,
  CT_FLAGS,
  type CtEntry,
  type CtFilter,
  type CtTuple,
} from "../../native-conntrack.ts";

export function reversed<T extends CtTuple>(tuple: T): T {
  return { ...tuple, src: tuple.dst, dst: tuple.src, sport: tuple.dport, dport: tuple.sport };
}

export function sameEnds(a: CtTuple, b: CtTuple): boolean {
  return a.sport === b.sport && a.dport === b.dport && a.src === b.src && a.dst === b.dst;
}

/** Reads the entries a batch at a time. */
export function* entriesWith(
  conntrack: Conntrack,
  filter: Partial<CtFilter> & Pick<CtFilter, "status">,
): Generator<CtEntry> {
  for (const family of filter.family ? [filter.family] : FAMILIES) {
    conntrack.list({ ...filter, family });
    for (let batch = conntrack.nextEntries(); batch; batch = conntrack.nextEntries()) yield* batch;
  }
}

/** The entries whose destination was translated, by us or by another program. */
export function dnatEntries(
  conntrack: Conntrack,
  filter: Partial<Omit<CtFilter, "status">> = {},
): Generator<CtEntry> {
  return entriesWith(conntrack, { ...filter, status: CT_FLAGS.dnat });
}
