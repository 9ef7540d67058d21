import type { EventEmitter } from "node:events";
import type { WriteError } from "../datapath/maps/table.ts";
import type { Change } from "../model/store.ts";
import type { NodePlan } from "../plan/node.ts";
import type { Notice, Owner, Plan } from "../plan/plan.ts";
import type { OwnerId } from "./planner.ts";

/** What controllers tell one another, the log and the metrics. None needs a listener. */
export type SyncEvents = EventEmitter<{
  change: [change: Change];
  /** Something that the owner's plan depends on has changed, other than its own records. */
  replan: [owner: OwnerId];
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
  /** No round is under way. */
  idle: [];
  /** The node's health has been updated. */
  synced: [];
  /** The devices and addresses have been written, or that has failed. `withView` says whether the Node was looked up. */
  nodeSynced: [plan: NodePlan | undefined, withView: boolean];
  /** All that Services have. */
  healthCheckPorts: [ports: readonly number[]];
}>;
