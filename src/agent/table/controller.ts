import type { Logger } from "pino";
import type { Datapath } from "../../datapath/datapath.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { Group } from "../../datapath/nftables/group.ts";
import { listenerElements, nodeElements } from "../../datapath/nftables/node-sets.ts";
import { RangeSets } from "../../datapath/nftables/range-sets.ts";
import { ServiceSets } from "../../datapath/nftables/service-sets.ts";
import type { NftTable } from "../../datapath/nftables/table.ts";
import { Fault, messageOf } from "../../fault.ts";
import type { Native } from "../../native.ts";
import type { NodePlan } from "../../plan/node.ts";
import type { SyncEvents } from "../events.ts";
import type { SyncOptions } from "../options.ts";
import { FlowSync } from "./flows.ts";

export interface TableSyncParts {
  readonly native: Native;
  readonly datapath: Datapath;
  readonly options: SyncOptions;
  readonly events: SyncEvents;
  readonly log: Logger;
}

/** No event tells of a listener. The events of nftables would cost every transaction of every program. */
const CHECK_MS = 250;
const CHECKS_FOR_LISTENERS = 2;

/** Keeps the nftables table in the kernel, with the elements that depend on the node. */
export class TableSync {
  readonly services: ServiceSets;
  readonly range: RangeSets;
  readonly flows: FlowSync;
  readonly table: NftTable;
  readonly #tables: Tables;
  readonly #parts: TableSyncParts;
  readonly #node: Group;
  readonly #listeners: Group;
  #started = false;
  #checks = 0;
  #complaint: string | undefined;

  constructor(table: NftTable, tables: Tables, parts: TableSyncParts) {
    this.table = table;
    this.#tables = tables;
    this.#parts = parts;
    this.services = new ServiceSets(table, tables, parts.options);
    this.flows = new FlowSync(table, this.services, parts);
    this.range = new RangeSets(table);
    this.#node = new Group(table);
    this.#listeners = new Group(table);
    this.services.beforeNewFrontends = () => this.#readListeners();
  }

  get failed(): boolean {
    return this.table.failed;
  }

  /**
   * Comes after the maps are adopted, and before any device is hooked. The first call puts the table into the kernel,
   * and throws a Fault if that refuses it.
   */
  *followNode(plan: NodePlan, keepEntries: boolean): Generator<void> {
    this.#node.set(nodeElements(this.#tables, plan, { ...this.#parts.options, keepEntries }));
    if (this.#started) return this.table.commit();
    try {
      this.#readListeners();
      yield* this.flows.startTable(this.table.start());
    } catch (error) {
      throw new Fault(`${messageOf(error).replace(/^./, (first) => first.toUpperCase())}.`, { cause: error });
    }
    this.table.takeRewrites();
    this.#started = true;
  }

  /** Writes what a feature has changed. Until the table is first written, that has it all. */
  commit(): void {
    if (this.#started) this.table.commit();
  }

  /** Returns how long to wait until the next call. */
  check(): number {
    if (!this.#started) return CHECK_MS;
    try {
      this.table.check();
      if (++this.#checks % CHECKS_FOR_LISTENERS === 0 && this.#readListeners()) this.table.commit();
      this.#complaint = undefined;
    } catch (error) {
      if (messageOf(error) !== this.#complaint)
        this.#parts.log.error(`The packet path may not serve: ${messageOf(error)}. It will be tried again.`);
      this.#complaint = messageOf(error);
    }
    this.#reportRewrites();
    return CHECK_MS;
  }

  *audit(): Generator<void> {
    if (this.#started) yield* this.table.audit();
    this.#reportRewrites();
  }

  #reportRewrites(): void {
    const rewrites = this.table.takeRewrites();
    if (rewrites > 0) this.#parts.events.emit("repaired", "table", rewrites);
  }

  /** Returns whether they have changed. */
  #readListeners(): boolean {
    return this.#listeners.set(listenerElements(this.#parts.native, this.#tables));
  }
}
