import { setImmediate as nextTurn } from "node:timers/promises";

/** Up to three jobs run at once, and a request waits for two turns of each: to be accepted, and to be read. */
const SLICE_MS = 2;

/** Runs a long job in slices, so that health checks and watches are served in between. */
export async function runInSlices<T>(steps: Iterator<void, T>): Promise<T> {
  let sliceEnd = performance.now() + SLICE_MS;
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() < sliceEnd) continue;
    await nextTurn();
    sliceEnd = performance.now() + SLICE_MS;
  }
}

/** Runs such a job with no pause. */
export function finish<T>(steps: Iterator<unknown, T>): T {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

/** This many visits of a list's items take about as long as one map write. */
const VISITS_PER_STEP = 128;

/** A loop over a list that may be long, as steps of such a job. */
export function* each<T>(items: Iterable<T>, visit: (item: T) => void): Generator<void> {
  let visits = 0;
  for (const item of items) {
    visit(item);
    if (++visits % VISITS_PER_STEP === 0) yield;
  }
}

export function* filter<T>(items: Iterable<T>, keep: (item: T) => boolean): Generator<void, T[]> {
  const kept: T[] = [];
  yield* each(items, (item) => keep(item) && kept.push(item));
  return kept;
}

/** Takes each step only if the condition still holds. Returns whether it held to the end. */
export function* whileTrue(holds: () => boolean, steps: Iterator<void>): Generator<void, boolean> {
  while (holds()) {
    if (steps.next().done) return true;
    yield;
  }
  return false;
}
