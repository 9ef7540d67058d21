import { setImmediate as nextTurn } from "node:timers/promises";

/** Lets one task sleep until another has work for it. Calls while it is awake count as one. */
export class Wakeup {
  #notified = false;
  #wake: (() => void) | undefined;

  notify(): void {
    this.#notified = true;
    this.#wake?.();
  }

  async wait(longestMs: number): Promise<void> {
    if (!this.#notified) {
      await new Promise<void>((resolve) => {
        const timer = setTimeout(resolve, longestMs);
        this.#wake = () => {
          clearTimeout(timer);
          resolve();
        };
      });
    }
    // Events that arrived together are taken together.
    await nextTurn();
    this.#wake = undefined;
    this.#notified = false;
  }
}
