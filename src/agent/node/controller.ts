import type { Logger } from "pino";
import type { Datapath } from "../../datapath/datapath.ts";
import { writeNode } from "../../datapath/maps/node-maps.ts";
import { Fault, messageOf } from "../../fault.ts";
import type { NodeRecord } from "../../model/records.ts";
import type { Native } from "../../native.ts";
import { whyUnserved } from "../../plan/devices.ts";
import { type NodePlan, planNode } from "../../plan/node.ts";
import type { Feature } from "../feature.ts";
import type { SyncOptions } from "../options.ts";
import type { TableSync } from "../table/controller.ts";
import { DeviceSync } from "./devices.ts";
import { NetworkCache } from "./network-cache.ts";

/** Keeps the node's addresses and devices in the maps, and the programs on the devices. */
export class NodeSync {
  /** Whether the last `sync` ended early. */
  failed: boolean = false;
  readonly #table: TableSync;
  readonly #features: readonly Feature[];
  readonly #datapath: Datapath;
  readonly #options: SyncOptions;
  readonly #log: Logger;
  readonly #cache: NetworkCache;
  readonly #devices: DeviceSync;
  /** The devices that netlink events have named since the last `sync`. */
  #named = new Set<number>();
  #mustReadAll = true;
  #plan: NodePlan | undefined;
  /** Until the Node is known, an earlier run's entries are better informed than a plan made without it. */
  #keepEntries = true;

  constructor(
    native: Native,
    datapath: Datapath,
    options: SyncOptions,
    log: Logger,
    table: TableSync,
    features: readonly Feature[],
  ) {
    this.#features = features;
    this.#table = table;
    this.#datapath = datapath;
    this.#options = options;
    this.#log = log;
    this.#cache = new NetworkCache(native, (index) => datapath.deviceHooks.isFiltered(index));
    this.#devices = new DeviceSync(datapath, log, table.flows.picks);
  }

  get needsRetry(): boolean {
    return this.failed || this.#devices.failing;
  }

  get subnets(): readonly string[] {
    return this.#plan?.subnets ?? [];
  }

  holds(address: string): boolean {
    return this.#plan?.addresses.has(address) ?? false;
  }

  /** With `overrun`, events were lost, and any device may have changed. */
  mark(overrun: boolean, indexes: readonly number[]): void {
    for (const index of indexes) this.#named.add(index);
    if (!overrun) return;
    this.#mustReadAll = true;
    this.#forgetDevices();
  }

  *sync(node: NodeRecord | undefined, nodeKnown: boolean): Generator<void> {
    try {
      yield* this.#apply(node, nodeKnown);
      const imported = yield* this.#datapath.loaded.upgrade.finish();
      if (imported > 0) this.#log.info({ flows: imported }, "Moved the flows into the new table.");
      // Only once every hook is in place is no old program left that needs its maps.
      if (!this.#devices.failing) this.#datapath.pins.dropRetired();
      this.failed = false;
    } catch (error) {
      if (error instanceof Fault) throw error;
      this.failed = this.#mustReadAll = true;
      this.#log.error(
        `The node's devices and addresses were not updated: ${messageOf(error)}. It will be tried again.`,
      );
    }
  }

  /** Puts right what others have changed, and has the next `sync` list the devices. */
  *audit(): Generator<void, { entries: number; hooks: number }> {
    const addresses = this.#plan ? writeNode(this.#datapath.loaded.tables, this.#plan, this.#keepEntries) : 0;
    const { entries, hooks } = yield* this.#devices.audit(this.#keepEntries);
    this.#mustReadAll = true;
    return { entries: entries + addresses, hooks };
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
    const plan = planNode(network, node, this.#options);
    this.#plan = plan;
    writeNode(this.#datapath.loaded.tables, plan, this.#keepEntries);
    this.#warnOfUnserved(plan, before);
    yield* this.#table.followNode(plan, this.#keepEntries);
    const { devices } = plan;
    this.#devices.meet(this.#features.flatMap((feature) => feature.planDevices?.(devices, network) ?? []));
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
    const { devices } = planNode(network, node, this.#options);
    const pods = devices.filter(({ link, entry }) => entry.role === "pod" && named.has(link.index));
    return this.#devices.apply(pods, this.#keepEntries);
  }

  #warnOfUnserved(plan: NodePlan, before: NodePlan | undefined): void {
    for (const link of plan.unserved) {
      if (!before?.unserved.some(({ index }) => index === link.index))
        this.#log.warn({ device: link.name }, whyUnserved(link));
    }
  }

  #forgetDevices(): void {
    for (const { link } of this.#plan?.devices ?? []) this.#devices.forget(link.index);
  }
}
