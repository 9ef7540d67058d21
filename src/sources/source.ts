import type { Logger } from "pino";
import type { Store } from "../model/store.ts";

export interface SourceContext {
  readonly store: Store;
  readonly nodeName: string;
  readonly log: Logger;
  /** Ends every request, watch and timer of the source. */
  readonly signal: AbortSignal;
}

/** Feeds the store until the signal aborts. Resolves once the store holds a first complete view. */
export type Source = (context: SourceContext) => Promise<void>;
