import { setImmediate as breathe } from "node:timers/promises";

const SLICE_MS = 10;

/** Runs a long job in slices, so that health checks and watches are served in between. */
export async function paced<T>(steps: Iterator<void, T>): Promise<T> {
  let sliceEnd = performance.now() + SLICE_MS;
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() < sliceEnd) continue;
    await breathe();
    sliceEnd = performance.now() + SLICE_MS;
  }
}

/** Lets one task sleep until another has work for it. Calls while it is awake count as one. */
export class Bell {
  #rung = false;
  #wake: (() => void) | undefined;

  ring(): void {
    this.#rung = true;
    this.#wake?.();
  }

  async wait(longestMs: number): Promise<void> {
    if (!this.#rung) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, longestMs);
        this.#wake = () => {
          clearTimeout(timer);
          resolve();
        };
      });
    }
    // Events that arrived together are taken together.
    await breathe();
    this.#wake = undefined;
    this.#rung = false;
  }
}
