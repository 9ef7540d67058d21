import type { EventEmitter } from "node:events";
import type { WriteError } from "../datapath/maps/table.ts";
import type { Change } from "../model/store.ts";
import type { Notice, Owner, Plan } from "../plan/plan.ts";
import type { OwnerId } from "./planner.ts";

/** What the sync loop tells logs, metrics and health ports. It needs none of them. */
export type SyncEvents = EventEmitter<{
  change: [change: Change];
  /** Every change so far is in this round. */
  roundStart: [];
  planned: [owner: OwnerId, plan: Plan | undefined];
  notice: [owner: Owner, notice: Notice];
  /** There is no owner when what could not be removed belongs to nothing any more. */
  failed: [owner: Owner | undefined, error: WriteError];
  roundEnd: [round: { seconds: number; full: boolean }];
  /** Someone else had changed this many map entries, or removed this many hooks or pins. */
  repaired: [what: "entry" | "hook" | "pin", count: number];
  /** The loop has done what it could, and is about to wait. */
  idle: [];
}>;
