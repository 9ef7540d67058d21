/** What a run of `reconcile` tells the queue. */
export interface Result {
  /** When to run again, if nothing asks for that sooner. Without it, after the sync period. */
  readonly againInMs?: number;
  /** Something was left undone, and has been reported. The queue will ask for a retry. */
  readonly failed?: boolean;
  /** The node serves the Services that the agent has seen, apart from waiting work. This is what health measures. */
  readonly synced?: "fully" | "partly";
  /** When the oldest work that is left for later runs was asked for, by `performance.now`. */
  readonly waitingSince?: number | undefined;
}

/** Brings one thing to the state that it should have. A controller knows nothing of the others, and has no timer. */
export interface Controller {
  /** The controller's label in the metrics. */
  readonly name: string;
  /** What an error means for the node, as the start of a log line. Without this, an error ends the agent. */
  readonly errorMeans?: string;
  /** The controller's first run ends before any other controller's begins. */
  readonly runsFirst?: boolean;
  /** While it throws, the node counts as not synced. A Fault from it ends the agent. */
  readonly vital?: boolean;
  /** The share of the time that it may take, once its runs are long. */
  readonly maxLoad?: number;
  /** How many changes it has seen and not written yet. */
  readonly pending?: number | boolean;
  /** Goes on with what an earlier agent left. No controller has run yet. */
  adopt?(): Promise<void> | void;
  /** Never runs twice at once. With `isRetry`, it is time to try again what has failed. */
  reconcile?(isRetry: boolean): Promise<Result> | Result;
  /** Puts right what other programs have changed, and gives how many map entries that were. A run follows. */
  audit?(): Promise<number> | number;
  stop?(): Promise<void> | void;
}
