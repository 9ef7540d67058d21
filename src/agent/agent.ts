import type { Logger } from "pino";
import { type Datapath, EARLIER_RUN } from "../datapath/datapath.ts";
import { RENEW_MS } from "../datapath/lease.ts";
import { ServiceMaps } from "../datapath/maps/service-maps.ts";
import { ServiceRangeMaps } from "../datapath/maps/service-range.ts";
import { messageOf } from "../fault.ts";
import type { Kind } from "../model/records.ts";
import type { Change, Store } from "../model/store.ts";
import type { Native } from "../native.ts";
import type { Owner } from "../plan/plan.ts";
import { runInSlices } from "../time-slices.ts";
import type { SyncEvents } from "./events.ts";
import type { Feature, StartFeature } from "./feature.ts";
import type { Health } from "./health.ts";
import { NodeSync } from "./node/controller.ts";
import type { SyncOptions } from "./options.ts";
import {
  affectedBy,
  allOwners,
  type KernelView,
  nodeOf,
  nodeProblems,
  planOwner,
  withPortRanges,
} from "./planner.ts";
import { RetryPacer } from "./retry-pacer.ts";
import { ServiceSync } from "./services/rounds.ts";
import { ServiceRangeSync } from "./services/service-range.ts";
import { TableSync } from "./table/controller.ts";
import { Wakeup } from "./wakeup.ts";

export interface AgentParts {
  readonly options: SyncOptions;
  readonly store: Store;
  readonly native: Native;
  readonly datapath: Datapath;
  readonly features: readonly StartFeature[];
  readonly events: SyncEvents;
  readonly health: Health;
  readonly log: Logger;
}

const RETRY_MS = 1000;
const HELD_MS = 10;

/**
 * Everything that writes to the kernel: one loop for the node's devices, one for Services and hostPorts, one for
 * the table, one for each feature, and the periodic audit. They take turns in time slices, so that none waits for another.
 */
export class Agent {
  readonly #parts: AgentParts;
  readonly #table: TableSync;
  readonly #maps: ServiceMaps;
  readonly #services: ServiceSync;
  readonly #rangeMaps: ServiceRangeMaps;
  readonly #range: ServiceRangeSync;
  readonly #features: ReadonlyMap<Feature, Wakeup>;
  readonly #node: NodeSync;
  readonly #wakeups = {
    node: new Wakeup(),
    services: new Wakeup(),
    table: new Wakeup(),
    audit: new Wakeup(),
  };
  readonly #kernel: KernelView = {
    holds: (address) => this.#node.holds(address),
    hasPortRanges: (address) => this.#maps.hasPortRanges(address),
  };
  readonly #retries = new RetryPacer(RETRY_MS);
  #nodeProblems: string[] = [];
  /** Each is called once the next sync of the node has ended. */
  #afterNodeSync: (() => void)[] = [];
  #stopped: Promise<void> | undefined;
  #nodeDirty = true;
  #nodeBusy = false;
  #viewArrived = false;
  /** Services wait for this, since the Node's record says which addresses serve them and who is a pod. */
  #nodeSyncedWithView = false;

  constructor(parts: AgentParts) {
    this.#parts = parts;
    const { tables } = parts.datapath.loaded;
    this.#table = new TableSync(parts.datapath.table, tables, parts);
    this.#features = new Map(parts.features.map((start) => this.#startFeature(start)));
    this.#maps = new ServiceMaps(tables, this.#table.services, (port) => {
      for (const feature of this.#features.keys()) feature.followPort?.(port);
    });
    this.#services = new ServiceSync(
      this.#maps,
      (owner) => planOwner(owner, parts.store, parts.options, this.#kernel),
      parts.events,
    );
    this.#rangeMaps = new ServiceRangeMaps(tables, this.#table.range);
    this.#range = new ServiceRangeSync(this.#rangeMaps, parts);
    this.#node = new NodeSync(parts.native, parts.datapath, parts.options, parts.log, this.#table, [
      ...this.#features.keys(),
    ]);
    parts.events.on("change", (change) => this.#onChange(change));
    parts.store.onListed((kind) => this.#onListed(kind));
  }

  /** How many updates have been seen and are not in the kernel yet. */
  get pending(): number {
    const node = this.#nodeDirty || this.#nodeBusy || this.#node.failed || !this.#nodeSyncedWithView;
    const others =
      this.#table.failed || [this.#range, ...this.#features.keys()].some(({ pending }) => pending);
    return this.#services.queued + this.#services.failures + Number(node || others);
  }

  devicesChanged(overrun: boolean, indexes: readonly number[]): void {
    this.#node.mark(overrun, indexes);
    this.#nodeChanged();
  }

  /** Until now, a Service whose slices have not been listed would look as if it had no backends. */
  viewArrived(): void {
    this.#viewArrived = true;
    this.#services.markBacklog(allOwners(this.#parts.store));
    this.#nodeChanged();
  }

  viewComplete(kind: Owner["kind"]): void {
    this.#services.prune(kind);
    if (kind === "Service") this.#range.servicesComplete();
    this.#wakeups.services.notify();
  }

  /** Stopping changes nothing in the kernel. */
  async run(signal: AbortSignal): Promise<void> {
    const { options, datapath } = this.#parts;
    this.#stopped = new Promise((resolve) => signal.addEventListener("abort", () => resolve()));
    const repeat = async (wakeup: Wakeup, firstPause: number, body: () => Promise<number>): Promise<void> => {
      signal.addEventListener("abort", () => wakeup.notify());
      for (let pause = firstPause; !signal.aborted; ) {
        await wakeup.wait(Math.min(pause, options.syncPeriodMs));
        if (signal.aborted) return;
        pause = await body();
        datapath.version.seal();
      }
    };
    // The table must name every backend in the maps before a hook can.
    await runInSlices(this.#services.adopt());
    await runInSlices(this.#range.adopt());
    for (const feature of this.#features.keys()) await feature.adopt?.();
    datapath.followSockets(EARLIER_RUN, false);
    await this.#syncNode();
    await Promise.all([
      repeat(this.#wakeups.node, 0, () => this.#syncNode()),
      repeat(this.#wakeups.services, 0, () => this.#syncServices()),
      repeat(this.#wakeups.audit, Infinity, () => this.#audit()),
      repeat(this.#wakeups.table, 0, async () => this.#table.check()),
      ...Array.from(this.#features, ([feature, wakeup]) =>
        repeat(wakeup, 0, () => this.#stepFeature(feature)),
      ),
    ]);
    for (const feature of this.#features.keys()) await feature.stop?.();
  }

  #startFeature(start: StartFeature): [Feature, Wakeup] {
    const wakeup = new Wakeup();
    const replanDevices = (): Promise<void> =>
      new Promise((resolve) => {
        this.#afterNodeSync.push(resolve);
        // No sync comes after that.
        void this.#stopped?.then(resolve);
        this.#nodeChanged();
      });
    return [
      start({ ...this.#parts, table: this.#table, wake: () => wakeup.notify(), replanDevices }),
      wakeup,
    ];
  }

  /** A feature that fails must not stop the Services. */
  async #stepFeature(feature: Feature): Promise<number> {
    try {
      return (await feature.step?.()) ?? Infinity;
    } catch (error) {
      this.#parts.log.error(`${messageOf(error).replace(/\.$/, "")}. It will be tried again.`);
      return RETRY_MS;
    }
  }

  #onChange(change: Change): void {
    const { store, health } = this.#parts;
    if (change.kind === "NodeSummary") return;
    // The first view marks everything.
    const owners = this.#viewArrived ? affectedBy(change, store) : [];
    if (owners === "all") this.#services.markBacklog(allOwners(store));
    else this.#services.mark(owners);
    if (change.kind === "Node") this.#nodeChanged();
    if (change.kind === "Node" || change.kind === "ServiceCIDR") this.#range.recheck();
    health.queued();
    if (this.#viewArrived) this.#wakeups.services.notify();
  }

  #onListed(kind: Kind): void {
    if (!this.#viewArrived) return;
    if (kind === "ServiceCIDR") this.#range.recheck();
    if (kind === "NodeAddresses") this.#services.mark(withPortRanges(this.#parts.store));
    this.#wakeups.services.notify();
  }

  #nodeChanged(): void {
    this.#nodeDirty = true;
    this.#wakeups.node.notify();
  }

  /** Each of the loops' bodies returns how long the loop may sleep before it runs again. */
  async #syncNode(): Promise<number> {
    if (!this.#nodeDirty && !this.#node.needsRetry) return Infinity;
    const { options, store, health, log } = this.#parts;
    const [node, hasView] = [nodeOf(store, options), this.#viewArrived];
    health.nodeEligible = node?.eligible ?? true;
    const problems = hasView ? nodeProblems(node, options) : [];
    for (const problem of problems) if (!this.#nodeProblems.includes(problem)) log.warn(problem);
    this.#nodeProblems = problems;

    const servicesAreWaiting = !this.#nodeSyncedWithView || this.#node.failed;
    this.#nodeDirty = false;
    this.#nodeBusy = true;
    const waiting = this.#afterNodeSync.splice(0);
    await runInSlices(this.#node.sync(node, hasView));
    for (const resolve of waiting) resolve();
    this.#nodeBusy = false;
    this.#nodeSyncedWithView = hasView;
    if (this.#range.setSubnets(this.#node.subnets) || servicesAreWaiting) this.#wakeups.services.notify();
    return this.#node.needsRetry ? RETRY_MS : Infinity;
  }

  async #syncServices(): Promise<number> {
    if (!this.#nodeSyncedWithView) return Infinity;
    for (const { holdsServices } of this.#features.keys()) if (holdsServices) return HELD_MS;
    const { events, health } = this.#parts;
    const services = this.#services;
    const retry = services.failures > 0 && this.#retries.dueInMs === 0;
    if (retry) {
      services.retry();
      this.#retries.started();
    }
    if (retry || services.queued > 0 || !health.programmed) await this.#round(!health.programmed);
    await runInSlices(this.#range.sync());
    this.#retries.caughtUpTo(services.waitingSince ?? Infinity);
    if (!this.#node.failed) this.#reportHealth();
    events.emit("idle");
    if (services.queued > 0) this.#wakeups.services.notify();
    return Math.min(
      services.failures > 0 ? this.#retries.dueInMs : Infinity,
      this.#range.failed ? RETRY_MS : RENEW_MS,
    );
  }

  async #round(full: boolean): Promise<void> {
    const started = performance.now();
    this.#parts.events.emit("roundStart");
    await runInSlices(this.#services.round());
    this.#parts.events.emit("roundEnd", { seconds: (performance.now() - started) / 1000, full });
  }

  #renewLease(): void {
    const { datapath, log } = this.#parts;
    try {
      if (datapath.lease.renew())
        log.info("The node had yielded to kube-proxy, and Fairlead serves it again.");
    } catch (error) {
      log.error(`The node may yield to kube-proxy: ${messageOf(error)}. It will be tried again.`);
    }
  }

  #reportHealth(): void {
    const { store, datapath, health, log } = this.#parts;
    this.#renewLease();
    if (!health.programmed) {
      log.info(
        {
          services: [...store.all("Service").values()].filter((service) => !service.otherProxy).length,
          hostPortPods: store.all("Pod").size,
        },
        "programmed",
      );
    }
    const complete = this.#services.failures === 0;
    health.updated(complete, this.#services.waitingSince);
    if (complete && health.lastComplete) datapath.pins.markSynced(health.lastComplete);
  }

  /** Finds and undoes what others have done to our maps, pins and hooks. */
  async #audit(): Promise<number> {
    const { datapath, events, log } = this.#parts;
    const attempt = (check: () => Promise<void>): Promise<void> =>
      check().catch((error) =>
        log.error(
          `A check of the kernel's state failed: ${messageOf(error).replace(/\.$/, "")}. It will be tried again.`,
        ),
      );
    await attempt(async () => {
      events.emit("repaired", "pin", datapath.loaded.repin());
      const node = await runInSlices(this.#node.audit());
      this.#nodeChanged();
      const writes = datapath.writes;
      events.emit("repaired", "hook", node.hooks + datapath.install());
      events.emit("repaired", "entry", node.entries + datapath.writes - writes);
    });
    for (const part of [this.#maps, this.#rangeMaps, ...this.#features.keys()])
      await attempt(async () => {
        if (part.audit) events.emit("repaired", "entry", await runInSlices(part.audit()));
      });
    await attempt(() => runInSlices(this.#table.audit()));
    this.#range.recheck();
    this.#wakeups.services.notify();
    return Infinity;
  }
}
