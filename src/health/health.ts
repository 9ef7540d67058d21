/** Whether the agent keeps up, by kube-proxy's rule: no update waits for longer than a time limit. */
export class Health {
  nodeEligible = true;
  readonly #patienceMs: number;
  #lastUpdated: Date | undefined;
  #lastQueued: Date | undefined;
  #waitingSince: number | undefined;

  constructor(patienceMs: number) {
    this.#patienceMs = patienceMs;
  }

  get programmed(): boolean {
    return this.#lastUpdated !== undefined;
  }

  get lastUpdated(): Date | undefined {
    return this.#lastUpdated;
  }

  get lastQueued(): Date | undefined {
    return this.#lastQueued;
  }

  get healthy(): boolean {
    if (!this.programmed) return false;
    return this.#waitingSince === undefined || performance.now() - this.#waitingSince < this.#patienceMs;
  }

  queued(): void {
    this.#lastQueued = new Date();
    this.#waitingSince ??= performance.now();
  }

  updated(): void {
    this.#lastUpdated = new Date();
    this.#waitingSince = undefined;
  }
}
