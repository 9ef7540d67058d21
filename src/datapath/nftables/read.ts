/** Reads what packets have written to the table. */
import { codeOf } from "../../fault.ts";
import type { Nftables } from "../../native-nftables.ts";
import type { Value } from "./fields.ts";
import type { NftSet } from "./set.ts";
import { SETS, TABLE } from "./sets.ts";
import { DROP_REASONS } from "./tag.ts";

/** Each element, with its count of packets if the set has one. None if the table is missing. */
export function readElements(nftables: Nftables, set: NftSet): { values: Value[]; packets: number }[] {
  const elements: { values: Value[]; packets: number }[] = [];
  try {
    nftables.listElements(TABLE, set.name);
    for (let part = nftables.nextElements(); part; part = nftables.nextElements()) {
      let index = 0;
      for (const values of set.read(part.records))
        elements.push({ values, packets: part.packets[index++] ?? 0 });
    }
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
  }
  return elements;
}

function countsIn(nftables: Nftables, set: NftSet): Map<number, number> {
  return new Map(readElements(nftables, set).map(({ values, packets }) => [Number(values[0]), packets]));
}

/** By service: how many clients got their backend from the slots. */
export function slotConnections(nftables: Nftables): Map<number, number> {
  return countsIn(nftables, SETS.connections);
}

/** By reason: the drops and refusals that no BPF program has counted. */
export function slotDrops(nftables: Nftables): Map<string, number> {
  const counts = countsIn(nftables, SETS.drops);
  return new Map(Object.entries(DROP_REASONS).map(([reason, id]) => [reason, counts.get(id) ?? 0]));
}
