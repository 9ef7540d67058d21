/** Whole numbers in proportion to weights, and an order that spreads them. */

/** By the largest remainders, so each part is within one of its exact share. Of equals, the first gets more. */
export function apportion(total: number, weights: readonly number[]): number[] {
  const sum = weights.reduce((a, b) => a + b, 0);
  const exact = weights.map((weight) => (total * weight) / sum);
  const parts = exact.map(Math.floor);
  const byRemainder = exact
    .map((share, index) => ({ index, rest: share % 1 }))
    .sort((a, b) => b.rest - a.rest);
  const left = total - parts.reduce((a, b) => a + b, 0);
  const raised = new Set(byRemainder.slice(0, left).map(({ index }) => index));
  return parts.map((part, index) => part + Number(raised.has(index)));
}

/** Merges the lists so that each one's items are evenly spaced. Lists of one item each keep their order. */
export function interleave<T>(lists: readonly (readonly T[])[]): T[] {
  return lists
    .flatMap((list, index) =>
      list.map((item, nth) => ({ item, at: (nth + (index + 0.5) / lists.length) / list.length })),
    )
    .sort((a, b) => a.at - b.at)
    .map(({ item }) => item);
}

/** The indices at which each item stands. */
export function positions<T>(items: readonly T[]): Map<T, number[]> {
  const found = new Map<T, number[]>();
  for (const [index, item] of items.entries()) if (!found.get(item)?.push(index)) found.set(item, [index]);
  return found;
}
