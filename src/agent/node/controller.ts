import { once } from "node:events";
import type { Datapath } from "../../datapath/datapath.ts";
import { writeNode } from "../../datapath/maps/node-maps.ts";
import type { NodeRecord } from "../../model/records.ts";
import { type DevicePlan, type Network, whyUnserved } from "../../plan/devices.ts";
import { type NodePlan, planNode } from "../../plan/node.ts";
import { runInSlices } from "../../time-slices.ts";
import type { Context } from "../context.ts";
import type { Controller, Result } from "../controller.ts";
import { nodeOf, nodeProblems } from "../planner.ts";
import type { TableSync } from "../table/table.ts";
import { type DeviceNeeds, DeviceSync } from "./devices.ts";
import { NetworkCache } from "./network-cache.ts";

export type NeedsOfFeatures = (devices: readonly DevicePlan[], network: Network) => DeviceNeeds[];

/** Keeps the node's addresses and devices in the maps, and the programs on the devices. */
export class NodeController implements Controller {
  readonly name: string = "node";
  readonly errorMeans: string = "The node's devices and addresses were not updated";
  readonly vital: boolean = true;
  readonly runsFirst: boolean = true;
  readonly #context: Context;
  readonly #datapath: Datapath;
  readonly #table: TableSync;
  readonly #needs: NeedsOfFeatures;
  readonly #cache: NetworkCache;
  readonly #devices: DeviceSync;
  readonly #watch: { close(): void };
  /** The devices that netlink events have named since the last run. */
  #named = new Set<number>();
  #mustReadAll = true;
  #dirty = true;
  /** A run is under way, or the last one has ended early. */
  #unfinished = false;
  #hasView = false;
  #plan: NodePlan | undefined;
  /** Until the Node is known, an earlier run's entries are better informed than a plan made without it. */
  #keepEntries = true;
  #problems: readonly string[] = [];
  /** How many calls of `replan` there have been, and how many of them a run has answered. */
  #asked = 0;
  #answered = 0;

  constructor(context: Context, table: TableSync, needs: NeedsOfFeatures) {
    const { native, datapath, events, log } = context;
    this.#context = context;
    this.#datapath = datapath;
    this.#table = table;
    this.#needs = needs;
    this.#cache = new NetworkCache(native, (index) => datapath.deviceHooks.isFiltered(index));
    this.#devices = new DeviceSync(datapath, log, table.flows.picks);
    this.#watch = native.watchLinks((overrun, indexes) => this.#onDeviceEvents(overrun, indexes));
    events.on("change", ({ kind }) => kind === "Node" && this.#changed());
  }

  get pending(): boolean {
    return this.#dirty || this.#unfinished;
  }

  viewArrived(): void {
    this.#hasView = true;
    this.#changed();
  }

  /** Resolves once a run that has begun after this call has ended, or the agent stops. */
  async replan(): Promise<void> {
    const { events, signal } = this.#context;
    this.#changed();
    const run = ++this.#asked;
    while (this.#answered < run && !signal.aborted)
      await once(events, "nodeSynced", { signal }).catch(() => {});
  }

  async reconcile(): Promise<Result> {
    if (!this.pending && !this.#devices.failing) return {};
    const { options, store, health, events } = this.#context;
    const [node, hasView, asked] = [nodeOf(store, options), this.#hasView, this.#asked];
    health.nodeEligible = node?.eligible ?? true;
    this.#warnOf(hasView ? nodeProblems(node, options) : []);
    this.#mustReadAll ||= this.#unfinished;
    [this.#dirty, this.#unfinished] = [false, true];
    try {
      await runInSlices(this.#apply(node, hasView));
      await this.#finishUpgrade();
      this.#unfinished = false;
    } finally {
      this.#answered = asked;
      events.emit("nodeSynced", this.#plan, hasView);
    }
    return { failed: this.#devices.failing };
  }

  /** Also has the next run list the devices. */
  async audit(): Promise<number> {
    const addresses = this.#plan ? writeNode(this.#datapath.loaded.tables, this.#plan, this.#keepEntries) : 0;
    const { entries, hooks } = await runInSlices(this.#devices.audit(this.#keepEntries));
    this.#context.events.emit("repaired", "hook", hooks);
    this.#mustReadAll = this.#dirty = true;
    return entries + addresses;
  }

  stop(): void {
    this.#watch.close();
  }

  #changed(): void {
    this.#dirty = true;
    this.#context.enqueue(this);
  }

  /** With `overrun`, events were lost, and any device may have changed. */
  #onDeviceEvents(overrun: boolean, indexes: readonly number[]): void {
    for (const index of indexes) this.#named.add(index);
    this.#mustReadAll ||= overrun;
    if (overrun) this.#forgetDevices();
    this.#changed();
  }

  async #finishUpgrade(): Promise<void> {
    const flows = await runInSlices(this.#datapath.loaded.upgrade.finish());
    if (flows > 0) this.#context.log.info({ flows }, "Moved the flows into the new table.");
    // Only once every hook is in place is no old program left that needs its maps.
    if (!this.#devices.failing) this.#datapath.pins.dropRetired();
  }

  #warnOf(problems: readonly string[]): void {
    for (const problem of problems) if (!this.#problems.includes(problem)) this.#context.log.warn(problem);
    this.#problems = problems;
  }

  *#apply(node: NodeRecord | undefined, nodeKnown: boolean): Generator<void> {
    const [named, readAll, before] = [this.#named, this.#mustReadAll, this.#plan];
    this.#named = new Set();
    this.#mustReadAll = false;
    for (const index of named) this.#devices.forget(index);
    if (readAll) yield* this.#cache.readAll();
    else yield* this.#cache.read(named);

    if (nodeKnown && this.#keepEntries) this.#forgetDevices();
    this.#keepEntries = !nodeKnown;
    if (!readAll) yield* this.#hookPods(named, node);
    const { network } = this.#cache;
    const plan = planNode(network, node, this.#context.options);
    this.#plan = plan;
    writeNode(this.#datapath.loaded.tables, plan, this.#keepEntries);
    this.#warnOfUnserved(plan, before);
    yield* this.#table.followNode(plan, this.#keepEntries);
    const { devices } = plan;
    this.#devices.setNeeds(this.#needs(devices, network));
    yield* this.#table.flows.moveOldFlows(devices);
    yield* this.#devices.releaseAllBut(devices);
    yield* this.#devices.apply(devices, this.#keepEntries);
  }

  /** A pod's device does not depend on those of other pods, so it need not wait for a plan of them all. */
  #hookPods(named: ReadonlySet<number>, node: NodeRecord | undefined): Generator<void> {
    const { links, addresses, ...rest } = this.#cache.network;
    const matters = ({ index }: { index: number }): boolean => !this.#devices.leadsToPod(index);
    const network = {
      links: links.filter(matters),
      addresses: addresses.filter(matters),
      ...rest,
    };
    const { devices } = planNode(network, node, this.#context.options);
    const pods = devices.filter(({ link, entry }) => entry.role === "pod" && named.has(link.index));
    return this.#devices.apply(pods, this.#keepEntries);
  }

  #warnOfUnserved(plan: NodePlan, before: NodePlan | undefined): void {
    for (const link of plan.unserved) {
      if (!before?.unserved.some(({ index }) => index === link.index))
        this.#context.log.warn({ device: link.name }, whyUnserved(link));
    }
  }

  #forgetDevices(): void {
    for (const { link } of this.#plan?.devices ?? []) this.#devices.forget(link.index);
  }
}
