import type { Logger } from "pino";
import { FrontendRoutes } from "../datapath/attach/frontend-routes.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { type Followers, ServiceMaps } from "../datapath/maps/service-maps.ts";
import { ServiceRangeMaps } from "../datapath/maps/service-range.ts";
import type { StoredPort } from "../datapath/maps/stored-port.ts";
import { messageOf } from "../fault.ts";
import { MaglevSync } from "../features/algorithms/maglev-sync.ts";
import { MaglevTables } from "../features/algorithms/maglev-tables.ts";
import { Failover } from "../features/failover/failover.ts";
import { TrackedPorts } from "../features/failover/ports.ts";
import { familyOf } from "../model/address.ts";
import type { Family, Kind } from "../model/records.ts";
import type { Change, Store } from "../model/store.ts";
import type { Native } from "../native.ts";
import { tableOf } from "../plan/frontend-routes.ts";
import { legacyFeatureNotices } from "../plan/legacy-features.ts";
import type { Owner, Plan } from "../plan/plan.ts";
import { runInSlices } from "../time-slices.ts";
import { ApiServerFallback } from "./api-server-fallback.ts";
import type { DeviceFeature } from "./device-sync.ts";
import type { SyncEvents } from "./events.ts";
import type { Health } from "./health.ts";
import { NodeSync } from "./node-sync.ts";
import type { SyncOptions } from "./options.ts";
import {
  affectedBy,
  allOwners,
  type KernelView,
  nodeOf,
  nodeProblems,
  type OwnerId,
  planOwner,
  withPortRanges,
} from "./planner.ts";
import { RetryPacer } from "./retry-pacer.ts";
import { RouteSync } from "./route-sync.ts";
import { ServiceRangeSync } from "./service-range-sync.ts";
import { ServiceSync } from "./service-sync.ts";
import { TableSync } from "./table-sync.ts";
import { Wakeup } from "./wakeup.ts";

export interface AgentParts {
  readonly options: SyncOptions;
  readonly store: Store;
  readonly native: Native;
  readonly datapath: Datapath;
  /** Where the agent dials the API server, if that is an IP address. */
  readonly apiServer: { addr: string; port: number } | undefined;
  readonly deviceFeature?: DeviceFeature | undefined;
  readonly events: SyncEvents;
  readonly health: Health;
  readonly log: Logger;
}

const RETRY_MS = 1000;

/**
 * Everything that writes to the kernel: one loop for the node's devices, one for Services and hostPorts, one for
 * the routes to frontends, one for Maglev tables, one for failover, and the periodic audit. They take turns in time
 * slices, so that none waits for another.
 */
export class Agent {
  readonly apiServerFallback: ApiServerFallback | undefined;
  readonly failover: Failover;
  readonly #parts: AgentParts;
  /** The legacy path has no table, and only that has routes, Maglev tables and failover. */
  readonly #table: TableSync | undefined;
  readonly #maps: ServiceMaps;
  readonly #services: ServiceSync;
  readonly #rangeMaps: ServiceRangeMaps;
  readonly #range: ServiceRangeSync;
  readonly #maglevTables: MaglevTables;
  readonly #maglev: MaglevSync;
  readonly #tracked: TrackedPorts;
  readonly #node: NodeSync;
  readonly #routes: Readonly<Record<Family, RouteSync>>;
  readonly #wakeups = {
    node: new Wakeup(),
    services: new Wakeup(),
    routes: new Wakeup(),
    maglev: new Wakeup(),
    failover: new Wakeup(),
    table: new Wakeup(),
    audit: new Wakeup(),
  };
  readonly #kernel: KernelView = {
    holds: (address) => this.#node.holds(address),
    hasPortRanges: (address) => this.#maps.hasPortRanges(address),
  };
  readonly #retries = new RetryPacer(RETRY_MS);
  #uplinks: readonly number[] = [];
  #nodeProblems: string[] = [];
  #nodeDirty = true;
  #nodeBusy = false;
  #viewArrived = false;
  #takesConnections = true;
  /** Services wait for this, since the Node's record says which addresses serve them and who is a pod. */
  #nodeSyncedWithView = false;

  constructor(parts: AgentParts) {
    this.#parts = parts;
    const routes = (family: Family): RouteSync =>
      new RouteSync(
        family,
        new FrontendRoutes(parts.native),
        (index) => this.#uplinks.includes(index),
        parts.log,
      );
    this.#routes = { IPv4: routes("IPv4"), IPv6: routes("IPv6") };
    const { tables } = parts.datapath.loaded;
    this.#maglevTables = new MaglevTables(tables, parts.options.algorithm);
    this.#maglev = new MaglevSync(this.#maglevTables, parts.events);
    this.#tracked = new TrackedPorts(tables, parts.options);
    this.failover = new Failover({
      ...parts,
      tables,
      ports: this.#tracked,
      nodeName: parts.options.nodeName,
      wake: () => this.#wakeups.failover.notify(),
    });
    this.#table = parts.datapath.table && new TableSync(parts.datapath.table, tables, parts);
    this.#maps = new ServiceMaps(
      tables,
      this.#table ? { mirror: this.#table.services } : this.#legacyFollowers(),
    );
    this.#services = new ServiceSync(this.#maps, (owner) => this.#plan(owner), parts.events);
    this.#rangeMaps = new ServiceRangeMaps(tables, this.#table?.range);
    this.#range = new ServiceRangeSync(this.#rangeMaps, parts);
    this.#node = new NodeSync(
      parts.native,
      parts.datapath,
      parts.options,
      parts.log,
      this.#table,
      parts.deviceFeature,
    );
    this.apiServerFallback = parts.apiServer && new ApiServerFallback(parts.apiServer, this.#maps);
    parts.events.on("change", (change) => this.#onChange(change));
    parts.store.onListed((kind) => this.#onListed(kind));
  }

  /** How many updates have been seen and are not in the kernel yet. */
  get pending(): number {
    const node = this.#nodeDirty || this.#nodeBusy || this.#node.failed || !this.#nodeSyncedWithView;
    const legacy = this.#table ? [] : [...Object.values(this.#routes), this.#maglev];
    const others = this.#table?.failed || [this.#range, ...legacy].some(({ pending }) => pending);
    return this.#services.queued + this.#services.failures + Number(node || others);
  }

  devicesChanged(overrun: boolean, indexes: readonly number[]): void {
    this.#node.mark(overrun, indexes);
    this.#nodeChanged();
  }

  checkFastDevices(): void {
    this.#node.fastDevices.checkLinks();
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

  /** While off, the maps hold no frontend. Open TCP flows go on, and all else is left to another proxy. */
  takeConnections(on: boolean): void {
    if (on === this.#takesConnections) return;
    this.#range.enable(on);
    this.#takesConnections = on;
    this.#parts.events.emit("takesConnections", on);
    this.#services.markBacklog(allOwners(this.#parts.store));
    this.#wakeups.services.notify();
  }

  /** Stopping changes nothing in the kernel. */
  async run(signal: AbortSignal): Promise<void> {
    const { options, datapath } = this.#parts;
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
    await this.#syncNode();
    const table = this.#table;
    if (!table) {
      await runInSlices(this.#maglevTables.adopt());
      await runInSlices(this.failover.adopt());
    }
    await Promise.all([
      repeat(this.#wakeups.node, 0, () => this.#syncNode()),
      repeat(this.#wakeups.services, 0, () => this.#syncServices()),
      repeat(this.#wakeups.audit, Infinity, () => this.#audit()),
      ...(table
        ? [repeat(this.#wakeups.table, 0, async () => table.check())]
        : [
            repeat(this.#wakeups.routes, 0, () => this.#syncRoutes()),
            repeat(this.#wakeups.maglev, Infinity, () => runInSlices(this.#maglev.sync())),
            repeat(this.#wakeups.failover, 0, () => runInSlices(this.failover.step())),
          ]),
    ]);
    await this.failover.stop();
  }

  #legacyFollowers(): Followers {
    return {
      count: (frontend, change) => {
        const table = tableOf(frontend);
        if (table !== undefined) this.#routes[familyOf(frontend.addr)].count(table, frontend.addr, change);
      },
      follow: (port) => this.#follow(port),
    };
  }

  #follow(port: StoredPort): void {
    this.#maglevTables.follow(port);
    try {
      if (this.#tracked.follow(port)) this.#parts.datapath.followSockets();
    } catch (error) {
      this.#parts.log.error(`${messageOf(error)} It will be tried again.`);
    }
    this.failover.portChanged(port);
  }

  *#plan(owner: OwnerId): Generator<void, Plan | undefined> {
    if (!this.#takesConnections) return undefined;
    const plan = yield* planOwner(owner, this.#parts.store, this.#parts.options, this.#kernel);
    if (plan && this.#table)
      for (const notice of legacyFeatureNotices(plan)) this.#parts.events.emit("notice", plan.owner, notice);
    return plan && (this.apiServerFallback?.keep(plan) ?? plan);
  }

  #onChange(change: Change): void {
    const { store, health } = this.#parts;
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
    const pathsBefore = this.#node.paths;
    await runInSlices(this.#node.sync(node, hasView));
    this.#uplinks = this.#node.servedUplinks;
    if (this.#node.paths !== pathsBefore) this.#forRoutes((routes) => routes.pathsChanged());
    this.#nodeBusy = false;
    this.#nodeSyncedWithView = hasView;
    if (this.#range.setSubnets(this.#node.subnets) || servicesAreWaiting) this.#wakeups.services.notify();
    return this.#node.needsRetry ? RETRY_MS : Infinity;
  }

  async #syncServices(): Promise<number> {
    if (!this.#nodeSyncedWithView) return Infinity;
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
    this.#wakeups.routes.notify();
    if (this.#maglev.pending) this.#wakeups.maglev.notify();
    if (services.queued > 0) this.#wakeups.services.notify();
    return Math.min(
      services.failures > 0 ? this.#retries.dueInMs : Infinity,
      this.#range.failed ? RETRY_MS : Infinity,
    );
  }

  async #round(full: boolean): Promise<void> {
    const started = performance.now();
    this.#parts.events.emit("roundStart");
    await runInSlices(this.#services.round());
    this.#parts.events.emit("roundEnd", { seconds: (performance.now() - started) / 1000, full });
  }

  #forRoutes(tell: (routes: RouteSync) => void): void {
    for (const routes of Object.values(this.#routes)) tell(routes);
    this.#wakeups.routes.notify();
  }

  async #syncRoutes(): Promise<number> {
    const due = (): RouteSync[] => Object.values(this.#routes).filter(({ pending }) => pending);
    for (const routes of due())
      this.#parts.events.emit("repaired", "route", await runInSlices(routes.sync()));
    return due().length > 0 ? 0 : Infinity;
  }

  #reportHealth(): void {
    const { store, datapath, health, log } = this.#parts;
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
    const table = this.#table;
    for (const maps of [this.#maps, this.#rangeMaps, ...(table ? [] : [this.#maglevTables])])
      await attempt(async () => void events.emit("repaired", "entry", await runInSlices(maps.audit())));
    await attempt(() => runInSlices(table ? table.audit() : this.#tracked.prune()));
    if (!table) this.failover.rewrite();
    this.#range.recheck();
    this.#wakeups.services.notify();
    this.#forRoutes((routes) => routes.requestAudit());
    return Infinity;
  }
}
