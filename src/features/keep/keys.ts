import { hkdfSync } from "node:crypto";
import { makeEqual } from "../../datapath/maps/node-maps.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import type { ClusterKey } from "./maps.ts";

/** As in bpf/features/keep/policy.h. */
const SIGNING_KEY = 0;

/** The map holds this, and not the text. Nodes of different releases must agree, so it never changes. */
export function deriveKey(text: string): ClusterKey {
  const bytes = Buffer.from(hkdfSync("sha256", text, "", "fairlead note 1", 20));
  return {
    secret: BigUint64Array.of(bytes.readBigUInt64LE(0), bytes.readBigUInt64LE(8)),
    id: bytes.readUInt32LE(16) || 1,
  };
}

export function hasKey({ keys }: Tables): boolean {
  return keys.get(SIGNING_KEY) !== undefined;
}

/** The first signs. Keys that go are deleted last. */
export function writeKeys(tables: Tables, texts: readonly string[]): void {
  const keys = texts.map(deriveKey);
  makeEqual(tables.keys, [
    ...keys.map((key) => [key.id, key] as const),
    ...keys.slice(0, 1).map((key) => [SIGNING_KEY, key] as const),
  ]);
}

/** The ids, which tell nothing of the keys, so that nodes can be compared. */
export function keyIds({ keys }: Tables): { signing: string | null; accepted: string[] } {
  const shown = ({ id }: ClusterKey): string => id.toString(16).padStart(8, "0");
  const signing = keys.get(SIGNING_KEY);
  const accepted = [...keys.entries()].filter(([id]) => id !== SIGNING_KEY).map(([, key]) => shown(key));
  return { signing: signing ? shown(signing) : null, accepted: accepted.sort() };
}
