import { codeOf, Fault } from "../fault.ts";
import type { BpfMap, MapShape } from "../native.ts";
import { batches } from "./table.ts";

/** Turns one entry's bytes into those of the next layout. Undefined drops the entry. */
export type Convert = (key: Buffer, value: Buffer) => [key: Buffer, value: Buffer] | undefined;

/** For each layout version, the maps that changed when it came, and how. */
export interface History {
  readonly version: number;
  readonly steps: Readonly<Record<number, Readonly<Record<string, Convert>>>>;
}

/** Every released change to bpf/layout.h raises the version, and adds a step for each map that it touches. */
export const HISTORY: History = { version: 1, steps: {} };

/** Nothing in these has to last: the queue is filled again from the flows. */
const TRANSIENT: ReadonlySet<string> = new Set(["fl_scratch", "fl_recent_flows", "fl_events"]);

export function conversionsFor(map: string, from: number, history: History): Convert[] {
  const versions = Array.from({ length: history.version - from }, (_, i) => from + 1 + i);
  return versions.flatMap((version) => history.steps[version]?.[map] ?? []);
}

export function countEntries(map: BpfMap): number {
  let entries = 0;
  for (const { count } of batches(map)) entries += count;
  return entries;
}

/** What becomes of a pinned map: it is used as it is, copied into a new one, or too full for its new size. */
export function fateOf(old: BpfMap, wanted: MapShape, converted: boolean): "reuse" | "copy" | "too full" {
  const has = old.info();
  const sameEntries = has.keySize === wanted.keySize && has.valueSize === wanted.valueSize;
  if (converted || TRANSIENT.has(wanted.name)) {
    return !converted && sameEntries && has.maxEntries === wanted.maxEntries ? "reuse" : "copy";
  }
  if (!sameEntries) {
    throw new Fault(
      `The pinned map ${wanted.name} has entries of another size than this build's. Nothing was changed. Run the Fairlead that made it, or remove its state with \`fairlead cleanup\`.`,
    );
  }
  if (has.type === wanted.type && has.flags === wanted.flags && has.maxEntries === wanted.maxEntries)
    return "reuse";
  const evicts = wanted.type.startsWith("lru_");
  return !evicts && has.maxEntries > wanted.maxEntries && countEntries(old) > wanted.maxEntries
    ? "too full"
    : "copy";
}

/** Returns how many entries it copied. The old programs go on using `from` meanwhile. */
export function copyEntries(from: BpfMap, to: BpfMap, conversions: readonly Convert[]): number {
  const { name, keySize } = from.info();
  if (TRANSIENT.has(name)) return 0;
  let copied = 0;
  for (const { count, keys, values } of batches(from)) {
    const valueSize = values.length / count;
    for (let i = 0; i < count; i++) {
      let entry: ReturnType<Convert> = [
        keys.subarray(i * keySize, (i + 1) * keySize),
        values.subarray(i * valueSize, (i + 1) * valueSize),
      ];
      for (const convert of conversions) entry = entry && convert(entry[0], entry[1]);
      if (entry && fits(to, entry)) copied++;
    }
  }
  return copied;
}

/** Flows that began after the entries were counted may no longer fit a smaller table. */
function fits(map: BpfMap, [key, value]: [Buffer, Buffer]): boolean {
  try {
    map.update(key, value);
    return true;
  } catch (error) {
    if (codeOf(error) === "E2BIG" && map.info().name === "fl_flows") return false;
    throw error;
  }
}
