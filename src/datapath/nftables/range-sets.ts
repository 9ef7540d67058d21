import { FAMILIES, familyOf } from "../../model/address.ts";
import type { ClusterIpUse } from "../maps/layout.ts";
import type { RangeMirror } from "../maps/mirror.ts";
import { FAMILY_NUMBERS } from "./fields.ts";
import { Group } from "./group.ts";
import { pathElements } from "./node-sets.ts";
import type { Element } from "./set.ts";
import { SETS } from "./sets.ts";
import type { NftTable } from "./table.ts";

function elementOf(address: string, use: ClusterIpUse): Element {
  return [(use === "served" ? SETS.clusterIps : SETS.otherClusterIps)[familyOf(address)], address];
}

/** Keeps the table's sets equal to the maps of the Service range. */
export class RangeSets implements RangeMirror {
  readonly #table: NftTable;
  readonly #guard: Group;

  constructor(table: NftTable) {
    this.#table = table;
    this.#guard = new Group(table);
  }

  mirror(clusterIps: ReadonlyMap<string, ClusterIpUse>): void {
    this.#table.include(() => Array.from(clusterIps, (entry) => elementOf(...entry)));
  }

  replaceClusterIp(address: string, before: ClusterIpUse | undefined, after: ClusterIpUse | undefined): void {
    if (before) this.#table.delete(elementOf(address, before));
    if (after) this.#table.add(elementOf(address, after));
  }

  guard(on: boolean, cidrs: readonly string[]): void {
    this.#guard.set([
      ...(on ? FAMILIES : []).map((family): Element => [SETS.guarded, FAMILY_NUMBERS[family]]),
      ...pathElements(SETS.serviceCidrs, "destination", cidrs),
    ]);
  }

  settle(all: boolean): void {
    if (all) this.#table.commit();
    else this.#table.commitIfLarge();
  }
}
