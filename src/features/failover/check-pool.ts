const AT_ONCE = 32;
/** A backend that clients keep failing at, though it is well, is probed again only after this. */
const PAUSE_MS = 400;

/** Runs a bounded number of checks, and one at a time for each key. */
export class CheckPool {
  readonly #running = new Map<string, Promise<void>>();
  /** When each key's last check ended, oldest first. */
  readonly #ended = new Map<string, number>();
  readonly #onError: (error: unknown) => void;

  constructor(onError: (error: unknown) => void) {
    this.#onError = onError;
  }

  get isFull(): boolean {
    return this.#running.size >= AT_ONCE;
  }

  /** False if the check has to wait. */
  start(key: string, check: () => Promise<void>): boolean {
    for (const [old, at] of this.#ended) {
      if (performance.now() - at < PAUSE_MS) break;
      this.#ended.delete(old);
    }
    if (this.isFull || this.#running.has(key) || this.#ended.has(key)) return false;
    const ended = (): void => {
      this.#running.delete(key);
      this.#ended.set(key, performance.now());
    };
    this.#running.set(key, check().catch(this.#onError).finally(ended));
    return true;
  }

  async ended(): Promise<void> {
    await Promise.all(this.#running.values());
  }
}
