/** Whether the agent keeps up, by kube-proxy's rule: no update waits for longer than a time limit. */
export class Health {
  nodeEligible = true;
  readonly #patienceMs: number;
  #lastUpdated: Date | undefined;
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

  get keepingUp(): boolean {
    return this.#waitingSince === undefined || performance.now() - this.#waitingSince < this.#patienceMs;
  }

  queued(): void {
    this.#waitingSince ??= performance.now();
  }

  updated(): void {
    this.#lastUpdated = new Date();
    this.#waitingSince = undefined;
  }
}
