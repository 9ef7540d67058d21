/** Sets of ports, as spans that are in order and do not overlap. */
import type { PortSpan } from "./plan.ts";

/** Takes spans in any order. */
export function merged(spans: readonly PortSpan[]): PortSpan[] {
  const result: PortSpan[] = [];
  for (const span of spans.toSorted((a, b) => a.first - b.first)) {
    const before = result.at(-1);
    if (!before || span.first > before.last + 1) result.push(span);
    else result[result.length - 1] = { first: before.first, last: Math.max(before.last, span.last) };
  }
  return result;
}

/** Cuts a span wherever `valueAt` changes. */
export function runsOf<T>(
  { first, last }: PortSpan,
  valueAt: (port: number) => T,
): (PortSpan & { value: T })[] {
  const runs = [{ first, last: first, value: valueAt(first) }];
  for (let port = first + 1, [run] = runs; port <= last; port++) {
    const value = valueAt(port);
    if (run && value === run.value) run.last = port;
    else run = runs[runs.push({ first: port, last: port, value }) - 1];
  }
  return runs;
}

/** The fewest spans that are each a prefix of port numbers: at most 30. */
export function blocksOf({ first, last }: PortSpan): PortSpan[] {
  if (first > last) return [];
  const size = Math.min(first & -first, 2 ** Math.floor(Math.log2(last - first + 1)));
  return [{ first, last: first + size - 1 }, ...blocksOf({ first: first + size, last })];
}

export function showSpan({ first, last }: PortSpan): string {
  return first === last ? String(first) : `${first}-${last}`;
}

export function overlap(a: PortSpan, b: PortSpan): boolean {
  return a.first <= b.last && b.first <= a.last;
}
