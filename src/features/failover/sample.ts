import type { Target } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";

const CANDIDATES = 32;

/** Up to `count` of the items, at random. */
export function sample<T>(items: readonly T[], count: number): T[] {
  const indexes = new Set<number>();
  while (indexes.size < Math.min(count, items.length)) indexes.add(Math.floor(Math.random() * items.length));
  return Array.from(indexes, (index) => items[index] as T);
}

/** Of a sample of the backends, those that last answered a client of this node. */
export function likeliestToAnswer(
  backends: readonly Target[],
  count: number,
  { attempts }: Tables,
): Target[] {
  return sample(backends, CANDIDATES)
    .map((target) => ({ target, at: attempts.get(target)?.answeredAt ?? 0n }))
    .sort((a, b) => Number(b.at - a.at))
    .slice(0, count)
    .map(({ target }) => target);
}
