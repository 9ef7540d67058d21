/** Reads what packets have written to the table. */
import { codeOf } from "../../fault.ts";
import type { Nftables } from "../../native-nftables.ts";
import type { Value } from "./fields.ts";
import type { NftSet } from "./set.ts";
import { SETS, TABLE } from "./sets.ts";
import { DROP_REASONS } from "./tag.ts";

/** The set's elements as bytes, some hundreds to a part. None if the table is missing. */
export function readParts(
  nftables: Nftables,
  set: NftSet,
): { records: Buffer; packets: number[]; bytes: number[] }[] {
  const parts = [];
  try {
    nftables.listElements(TABLE, set.name);
    for (let part = nftables.nextElements(); part; part = nftables.nextElements()) parts.push(part);
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
  }
  return parts;
}

/** An element, with its counter if the set has those. */
export interface Counted {
  readonly values: Value[];
  packets: number;
  bytes: number;
}

export function readElements(nftables: Nftables, set: NftSet): Counted[] {
  return readParts(nftables, set).flatMap(({ records, packets, bytes }) =>
    Array.from(set.read(records), (values, i) => ({
      values,
      packets: packets[i] ?? 0,
      bytes: bytes[i] ?? 0,
    })),
  );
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
