import type { Tables } from "../../datapath/maps/tables.ts";
import { Group } from "../../datapath/nftables/group.ts";
import { listenerElements, nodeElements } from "../../datapath/nftables/node-sets.ts";
import { RangeSets } from "../../datapath/nftables/range-sets.ts";
import { ServiceSets } from "../../datapath/nftables/service-sets.ts";
import type { NftTable } from "../../datapath/nftables/table.ts";
import { Fault, messageOf } from "../../fault.ts";
import type { NodePlan } from "../../plan/node.ts";
import { runInSlices } from "../../time-slices.ts";
import type { Context } from "../context.ts";
import type { Controller, Result } from "../controller.ts";
import { FlowSync } from "./flows.ts";

/** No event tells of a listener. The events of nftables would cost every transaction of every program. */
const CHECK_MS = 250;
const CHECKS_FOR_LISTENERS = 2;

/** Keeps the nftables table in the kernel, with the elements that depend on the node. */
export class TableSync implements Controller {
  readonly name: string = "table";
  readonly errorMeans: string = "The packet path may not serve";
  readonly services: ServiceSets;
  readonly range: RangeSets;
  readonly flows: FlowSync;
  readonly table: NftTable;
  readonly #tables: Tables;
  readonly #context: Context;
  readonly #node: Group;
  readonly #listeners: Group;
  #started = false;
  #checks = 0;

  constructor(context: Context) {
    const {
      table,
      loaded: { tables },
    } = context.datapath;
    this.table = table;
    this.#tables = tables;
    this.#context = context;
    this.services = new ServiceSets(table, tables, context.options);
    this.flows = new FlowSync(table, this.services, context);
    this.range = new RangeSets(table);
    this.#node = new Group(table);
    this.#listeners = new Group(table);
    this.services.beforeNewFrontends = () => this.#readListeners();
  }

  get pending(): boolean {
    return this.table.failed;
  }

  /**
   * Comes after the maps are adopted, and before any device is hooked. The first call puts the table into the kernel,
   * and throws a Fault if that refuses it.
   */
  *followNode(plan: NodePlan, keepEntries: boolean): Generator<void> {
    this.#node.set(nodeElements(this.#tables, plan, { ...this.#context.options, keepEntries }));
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

  reconcile(): Result {
    if (this.#started) {
      this.table.check();
      if (++this.#checks % CHECKS_FOR_LISTENERS === 0 && this.#readListeners()) this.table.commit();
      this.#reportRewrites();
    }
    return { againInMs: CHECK_MS };
  }

  /** Repairs are counted as the table's, and not as entries. */
  async audit(): Promise<number> {
    if (this.#started) await runInSlices(this.table.audit());
    return 0;
  }

  #reportRewrites(): void {
    const rewrites = this.table.takeRewrites();
    if (rewrites > 0) this.#context.events.emit("repaired", "table", rewrites);
  }

  /** Returns whether they have changed. */
  #readListeners(): boolean {
    return this.#listeners.set(listenerElements(this.#context.native, this.#tables));
  }
}
