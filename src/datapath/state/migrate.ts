import { Fault } from "../../fault.ts";
import type { BpfMap, MapShape } from "../../native.ts";
import { batches, rawEntries } from "../maps/table.ts";

/** Turns one entry's bytes into those of the next layout. Undefined drops the entry. */
export type Convert = (key: Buffer, value: Buffer) => [key: Buffer, value: Buffer] | undefined;

/** For each layout version, the maps that changed when it came, and how. */
export interface History {
  readonly version: number;
  readonly steps: Readonly<Record<number, Readonly<Record<string, Convert>>>>;
}

export function conversionsFor(map: string, from: number, history: History): Convert[] {
  const versions = Array.from({ length: history.version - from }, (_, i) => from + 1 + i);
  return versions.flatMap((version) => history.steps[version]?.[map] ?? []);
}

export function countEntries(map: BpfMap): number {
  let entries = 0;
  for (const { count } of batches(map)) entries += count;
  return entries;
}

/** The wanted size, or the present one if the map's entries would not fit the wanted size. */
export function sizeFor(old: BpfMap, wanted: MapShape): number {
  const { maxEntries } = old.info();
  const mayLose = wanted.type.startsWith("lru_");
  return !mayLose && maxEntries > wanted.maxEntries && countEntries(old) > wanted.maxEntries
    ? maxEntries
    : wanted.maxEntries;
}

export function needsCopy(old: BpfMap, wanted: MapShape, converted: boolean): boolean {
  const has = old.info();
  const sameEntries = has.keySize === wanted.keySize && has.valueSize === wanted.valueSize;
  if (!sameEntries && !converted) {
    throw new Fault(
      `The pinned map ${wanted.name} has entries of another size than this build's. Nothing was changed. Run the Fairlead that made it, or remove its state with \`fairlead cleanup\`.`,
    );
  }
  return (
    converted ||
    !sameEntries ||
    has.type !== wanted.type ||
    has.flags !== wanted.flags ||
    has.maxEntries !== wanted.maxEntries
  );
}

/** Returns how many entries it copied. The old programs go on using `from` meanwhile. */
export function copyEntries(from: BpfMap, to: BpfMap, conversions: readonly Convert[]): number {
  let copied = 0;
  for (const stored of rawEntries(from)) {
    let entry: ReturnType<Convert> = stored;
    for (const convert of conversions) entry = entry && convert(...entry);
    if (!entry) continue;
    to.update(...entry);
    copied++;
  }
  return copied;
}
