const MAX_PAUSE_MS = 30_000;

/** A map may stay full for days. So the pause after a retry is nine times as long as the retry took. */
export class RetryPacer {
  readonly #minPauseMs: number;
  #startedAt: number | undefined;
  #dueAt = 0;

  constructor(minPauseMs: number) {
    this.#minPauseMs = minPauseMs;
  }

  get dueInMs(): number {
    return this.#startedAt === undefined ? Math.max(0, this.#dueAt - performance.now()) : Infinity;
  }

  started(): void {
    this.#startedAt = performance.now();
  }

  /** Says that every update that was asked for before this time has ended. */
  caughtUpTo(time: number): void {
    if (this.#startedAt === undefined || time <= this.#startedAt) return;
    const pause = Math.max(this.#minPauseMs, 9 * (performance.now() - this.#startedAt));
    this.#dueAt = performance.now() + Math.min(pause, MAX_PAUSE_MS);
    this.#startedAt = undefined;
  }
}
