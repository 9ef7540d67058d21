import { setImmediate as breathe } from "node:timers/promises";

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
