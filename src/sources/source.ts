import type { Logger } from "pino";
import type { Store } from "../model/store.ts";

export interface SourceContext {
  readonly store: Store;
  readonly nodeName: string;
  readonly log: Logger;
  /** Ends every request, watch and timer of the source. */
  readonly signal: AbortSignal;
}

/**
 * Each resolves once what the store lacks is known not to exist, so that an earlier run's state may be
 * pruned. They wait while a manifest has not been readable since the start, and never reject.
 */
export interface FirstView {
  readonly servicesComplete: Promise<void>;
  /** This also waits while the agent may not list pods. */
  readonly podsComplete: Promise<void>;
}

/**
 * Feeds the store until the signal aborts. Resolves once the store holds a first view that is worth
 * serving, and rejects with an AbortError if the signal comes first.
 */
export type Source = (context: SourceContext) => Promise<FirstView>;
