/** Whether the agent keeps up, by kube-proxy's rule: no update waits for longer than a time limit. */
export class Health {
  nodeEligible = true;
  /** Whether the last round left nothing unwritten. */
  complete = false;
  readonly #timeoutMs: number;
  #lastUpdated: Date | undefined;
  #lastComplete: Date | undefined;
  #lastQueued: Date | undefined;
  #waitingSince: number | undefined;

  constructor(timeoutMs: number) {
    this.#timeoutMs = timeoutMs;
  }

  get programmed(): boolean {
    return this.#lastUpdated !== undefined;
  }

  get lastUpdated(): Date | undefined {
    return this.#lastUpdated;
  }

  /** When the maps last held everything. */
  get lastComplete(): Date | undefined {
    return this.#lastComplete;
  }

  get lastQueued(): Date | undefined {
    return this.#lastQueued;
  }

  get healthy(): boolean {
    if (!this.programmed) return false;
    return this.#waitingSince === undefined || performance.now() - this.#waitingSince < this.#timeoutMs;
  }

  /** An agent that waits for its first lists is alive, but must not be sent traffic. */
  get alive(): boolean {
    return this.healthy || !this.programmed;
  }

  queued(): void {
    this.#lastQueued = new Date();
    this.#waitingSince ??= performance.now();
  }

  /**
   * One Service that does not fit must not take the node out of every load balancer, so that is still healthy.
   * `waitingSince` is for the oldest change that the round has left to later ones.
   */
  updated(complete: boolean = true, waitingSince?: number): void {
    this.complete = complete;
    this.#lastUpdated = new Date();
    const waitedMs = waitingSince === undefined ? 0 : Math.ceil(performance.now() - waitingSince);
    if (complete) this.#lastComplete = new Date(this.#lastUpdated.getTime() - waitedMs);
    this.#waitingSince = waitingSince;
  }
}
