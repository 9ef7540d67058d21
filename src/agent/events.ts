import type { EventEmitter } from "node:events";
import type { WriteError } from "../datapath/maps/table.ts";
import type { Change } from "../model/store.ts";
import type { Notice, Owner, Plan } from "../plan/plan.ts";
import type { OwnerId } from "./planner.ts";

/** What the sync loop tells logs, metrics and health ports. It needs none of them. */
export type SyncEvents = EventEmitter<{
  change: [change: Change];
  roundStart: [];
  /** Every change of the owner so far is in this update, which may span several rounds. */
  updateStart: [owner: OwnerId];
  planned: [owner: OwnerId, plan: Plan | undefined];
  notice: [owner: Owner, notice: Notice];
  /** There is no owner for what belongs to nothing any more, or to the Service range. */
  failed: [owner: Owner | undefined, error: WriteError];
  /** With the first error of each map that the update could not write to. */
  updateEnd: [owner: OwnerId, errors: readonly WriteError[]];
  roundEnd: [round: { seconds: number; full: boolean }];
  /** Someone else had changed this many map entries, or removed this many hooks, pins or parts of the table. */
  repaired: [what: "entry" | "hook" | "pin" | "table", count: number];
  /** The loop is between two rounds. */
  idle: [];
}>;
