import type { Logger } from "pino";
import type { Datapath } from "../datapath/datapath.ts";
import type { Store } from "../model/store.ts";
import type { Native } from "../native.ts";
import type { Controller } from "./controller.ts";
import type { SyncEvents } from "./events.ts";
import type { Health } from "./health.ts";
import type { SyncOptions } from "./options.ts";

/** What every controller is given. Controllers hear of one another's work only through `events`. */
export interface Context {
  readonly options: SyncOptions;
  readonly store: Store;
  readonly native: Native;
  readonly datapath: Datapath;
  readonly events: SyncEvents;
  readonly health: Health;
  readonly log: Logger;
  /** Aborts when the agent stops. */
  readonly signal: AbortSignal;
  enqueue(controller: Controller): void;
}
