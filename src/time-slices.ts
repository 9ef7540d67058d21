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
