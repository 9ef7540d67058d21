/** Which backend stands in which slot of a set. Each is known by its `backendId`. */
import { apportion, interleave, positions } from "../../plan/apportion.ts";
import type { SlotCounts } from "../../plan/plan.ts";
import { filter } from "../../time-slices.ts";

type Slots = readonly (string | undefined)[];

/** The fewest writes that fill the first `count` slots rightly, in the order of the slots. */
export interface SlotWrites {
  readonly count: number;
  readonly writes: readonly (readonly [slot: number, id: string | undefined])[];
}

/** One slot for each member. This takes those that have one out of the set. */
export function* evenWrites(slots: Slots, members: Set<string | undefined>): Generator<void, SlotWrites> {
  const count = members.size;
  const free = yield* filter(Array(count).keys(), (slot) => !members.delete(slots[slot]));
  return { count, writes: Array.from(members, (id, nth) => [free[nth] ?? 0, id]) };
}

/** Slots are given up and taken evenly, so that round robin sends no backend a run of connections. */
export function weightedWrites(
  slots: Slots,
  counts: SlotCounts,
  members: ReadonlySet<string | undefined>,
): SlotWrites {
  const wanted = new Map([...counts].filter(([id]) => members.has(id)));
  const count = [...wanted.values()].reduce((a, b) => a + b, 0);
  const held = positions(Array.from({ length: count }, (_, slot) => slots[slot] ?? ""));
  const free = [...held].flatMap(([id, own]) => {
    const surplus = Math.max(0, own.length - (wanted.get(id) ?? 0));
    return own.filter((_, nth) => (nth * surplus) % own.length < surplus);
  });
  const missing = Array.from(wanted, ([id, slots]) =>
    Array<string>(Math.max(0, slots - (held.get(id)?.length ?? 0))).fill(id),
  );
  free.sort((a, b) => a - b);
  return { count, writes: interleave(missing).map((id, nth) => [free[nth] ?? 0, id]) };
}

/** The same shares in fewer slots, as nearly as can be: first for each group, and then within it. `rotation` breaks ties. */
export function scaleDown(
  slots: Slots,
  size: number,
  groupOf: (id: string) => number,
  rotation: number,
): string[] {
  const held = positions(slots.map((id = "") => id));
  const ids = [...held.keys()].sort();
  const rotated = ids.map((_, nth) => ids[(nth + rotation) % ids.length] ?? "");
  const groups = Array.from(positions(rotated.map(groupOf)).values(), (members) =>
    members.map((nth) => rotated[nth] ?? ""),
  );
  const weightOf = (id: string): number => held.get(id)?.length ?? 0;
  const ofGroups = apportion(
    size,
    groups.map((members) => members.reduce((sum, id) => sum + weightOf(id), 0)),
  );
  return groups.flatMap((members, index) => {
    const parts = apportion(ofGroups[index] ?? 0, members.map(weightOf));
    return members.flatMap((id, nth) => Array<string>(parts[nth] ?? 0).fill(id));
  });
}
