import { filter } from "../../time-slices.ts";
import { type Layout, rangeKey } from "./layout.ts";
import type { Tables } from "./tables.ts";

/** The two maps of source ranges, and the field of a PortPlan that each is written from. */
export const RANGE_MAPS = [
  ["ranges", "ranges"],
  ["ext_ranges", "externalRanges"],
] as const;

export type RangeMap = (typeof RANGE_MAPS)[number][0];

/** The CIDRs that one of those maps holds under one service id. */
export class StoredRanges {
  readonly cidrs = new Set<string>();
  /** Changes with `cidrs`. */
  revision: number = 0;
  readonly #table: Tables[RangeMap];
  readonly #service: number;

  constructor(table: Tables[RangeMap], service: number) {
    this.#table = table;
    this.#service = service;
  }

  *entries(): Generator<Layout[RangeMap]> {
    for (const cidr of this.cidrs) yield [rangeKey(this.#service, cidr), true];
  }

  /** Stops at the first write that does not fit. */
  *add(wanted: readonly string[], fits: (write: () => void) => boolean): Generator<void> {
    for (const cidr of yield* filter(wanted, (each) => !this.cidrs.has(each))) {
      if (!fits(() => this.#table.add(rangeKey(this.#service, cidr), true))) return;
      this.revision++;
      yield void this.cidrs.add(cidr);
    }
  }

  *keepOnly(wanted: readonly string[]): Generator<void> {
    const kept = new Set(wanted);
    for (const cidr of yield* filter(this.cidrs, (each) => !kept.has(each))) {
      this.#table.delete(rangeKey(this.#service, cidr));
      this.revision++;
      yield void this.cidrs.delete(cidr);
    }
  }
}
