import type { Logger } from "pino";
import { XDP_REASONS } from "../datapath/attach/xdp-hooks.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { ServiceMaps } from "../datapath/maps/service-maps.ts";
import { messageOf } from "../fault.ts";
import type { Change, Store } from "../model/store.ts";
import { type Network, type NodePlan, planNode } from "../plan/node.ts";
import type { Plan, PortName } from "../plan/plan.ts";
import { runInSlices } from "../time-slices.ts";
import { ApiServerFallback } from "./api-server-fallback.ts";
import type { SyncEvents } from "./events.ts";
import type { Health } from "./health.ts";
import { NodeSync } from "./node-sync.ts";
import type { SyncOptions } from "./options.ts";
import { affectedBy, allOwners, nodeOf, nodeProblems, type OwnerId, planOwner } from "./planner.ts";
import { ServiceSync } from "./service-sync.ts";
import { Wakeup } from "./wakeup.ts";

export interface AgentParts {
  readonly options: SyncOptions;
  readonly store: Store;
  readonly datapath: Datapath;
  readonly readNetwork: () => Network;
  /** Where the agent dials the API server, if that is an IP address. */
  readonly apiServer: { addr: string; port: number } | undefined;
  readonly events: SyncEvents;
  readonly health: Health;
  readonly log: Logger;
}

const RETRY_MS = 1000;

/** The one task that writes to the kernel. Everything else only tells it that something has changed. */
export class Agent {
  readonly apiServerFallback: ApiServerFallback | undefined;
  readonly #parts: AgentParts;
  readonly #services: ServiceSync;
  readonly #node: NodeSync;
  readonly #wakeup = new Wakeup();
  #maps: ServiceMaps;
  #networkDirty = true;
  #nodeProblems: string[] = [];
  #nodeFailed = false;
  #viewArrived = false;
  #busy = false;

  constructor(parts: AgentParts) {
    const { loaded, deviceHooks } = parts.datapath;
    this.#parts = parts;
    this.#maps = new ServiceMaps(loaded.tables);
    this.#services = new ServiceSync(this.#maps, (owner) => this.#plan(owner), parts.events);
    this.#node = new NodeSync(loaded, deviceHooks, parts.log);
    this.apiServerFallback = parts.apiServer && new ApiServerFallback(parts.apiServer, () => this.#maps);
    parts.events.on("change", (change) => this.#onChange(change));
  }

  /** How many updates have been seen and are not in the kernel yet. */
  get pending(): number {
    return this.#services.pending + Number(this.#networkDirty || this.#busy || !this.#viewArrived);
  }

  networkChanged(): void {
    this.#networkDirty = true;
    this.#wakeup.notify();
  }

  /** Until now, a Service whose slices have not been listed would look as if it had no backends. */
  viewArrived(): void {
    this.#viewArrived = true;
    this.#services.markAll(allOwners(this.#parts.store));
    this.networkChanged();
  }

  viewComplete(kind: PortName["owner"]): void {
    this.#services.prune(kind);
    this.#wakeup.notify();
  }

  /** Stopping changes nothing in the kernel. */
  async run(signal: AbortSignal): Promise<void> {
    const { options, events } = this.#parts;
    signal.addEventListener("abort", () => this.#wakeup.notify());
    await this.#syncNode();
    await runInSlices(this.#maps.adopt());

    let nextAudit = performance.now() + options.syncPeriodMs;
    while (!signal.aborted) {
      // If the view arrives while the node is synced without it, the Services wait for the next turn.
      const hasView = this.#viewArrived;
      if (this.#networkDirty || this.#node.failing) await this.#syncNode();
      if (hasView) await this.#syncServices();
      if (performance.now() >= nextAudit) {
        await this.#audit(hasView);
        nextAudit = performance.now() + options.syncPeriodMs;
      }
      this.#parts.datapath.version.seal();
      if (hasView) events.emit("idle");
      await this.#wakeup.wait(
        Math.min(this.pending > 0 ? RETRY_MS : Infinity, nextAudit - performance.now()),
      );
    }
  }

  #plan(owner: OwnerId): Plan | undefined {
    const plan = planOwner(owner, this.#parts.store, this.#parts.options);
    return plan && (this.apiServerFallback?.keep(plan) ?? plan);
  }

  #onChange(change: Change): void {
    const { store, health } = this.#parts;
    // The first view marks everything.
    const owners = this.#viewArrived ? affectedBy(change) : [];
    if (owners === "all") this.#services.markAll(allOwners(store));
    else this.#services.mark(owners);
    if (change.kind === "Node") this.#networkDirty = true;
    health.queued();
    this.#wakeup.notify();
  }

  /** Returns how many hooks it had to attach. */
  async #syncNode(): Promise<number> {
    const { options, store, readNetwork, health, log } = this.#parts;
    const node = nodeOf(store, options);
    health.nodeEligible = node?.eligible ?? true;
    const problems = this.#viewArrived ? nodeProblems(node, options) : [];
    for (const problem of problems) if (!this.#nodeProblems.includes(problem)) log.warn(problem);
    this.#nodeProblems = problems;
    // Before the work, since another change may come during it.
    this.#networkDirty = false;
    this.#busy = true;
    try {
      const plan = planNode(readNetwork(), node, options);
      const attached = await runInSlices(this.#node.apply(plan, this.#viewArrived));
      this.#syncXdp(plan);
      const imported = await runInSlices(this.#parts.datapath.loaded.handover.finish());
      if (imported > 0) log.info({ flows: imported }, "Moved the flows into the new table.");
      this.#nodeFailed = false;
      // Only now is no old program left that uses them.
      if (!this.#node.failing) this.#parts.datapath.pins.dropRetired();
      return attached;
    } catch (error) {
      this.#networkDirty = this.#nodeFailed = true;
      log.error(
        `The node's devices and addresses were not updated: ${messageOf(error)}. It will be tried again.`,
      );
      return 0;
    } finally {
      this.#busy = false;
    }
  }

  /** tc serves whatever XDP does not, so a device without it is an error only if the operator insists. */
  #syncXdp({ devices }: NodePlan): void {
    const { datapath, options, log } = this.#parts;
    for (const { link, state } of datapath.xdpHooks.apply(devices)) {
      const tunnel = link.kind !== "" && link.kind !== "veth" && link.kind !== "bond";
      const level = state !== "on" && options.xdp === "on" && !tunnel ? "error" : "info";
      log[level](
        { device: link.name },
        state === "on" ? `${link.name} has XDP.` : `${link.name} stays on tc: ${XDP_REASONS[state]}.`,
      );
    }
  }

  async #syncServices(): Promise<void> {
    const { store, health, log } = this.#parts;
    if (!health.programmed || this.#services.pending > 0) await this.#round(!health.programmed);
    if (this.#nodeFailed) return;
    if (!health.programmed) {
      log.info({ services: store.all("Service").size, hostPortPods: store.all("Pod").size }, "programmed");
    }
    health.updated(!this.#services.failing);
    if (!this.#services.failing) this.#parts.datapath.pins.markSynced();
    if (this.#services.dirty) health.queued();
  }

  async #round(full: boolean): Promise<void> {
    const started = performance.now();
    this.#busy = true;
    this.#parts.events.emit("roundStart");
    await runInSlices(this.#services.round());
    this.#busy = false;
    this.#parts.events.emit("roundEnd", { seconds: (performance.now() - started) / 1000, full });
  }

  /** Finds and undoes what others have done to our maps, pins and hooks. */
  async #audit(hasView: boolean): Promise<void> {
    const { datapath, events, store, log } = this.#parts;
    const writes = datapath.writes;
    try {
      events.emit("repaired", "pin", datapath.loaded.repin());
      events.emit("repaired", "hook", (this.#networkDirty ? 0 : await this.#syncNode()) + datapath.install());
    } catch (error) {
      log.error(`${messageOf(error)} It will be tried again.`);
    }
    if (hasView && (await runInSlices(this.#maps.audit()))) {
      const maps = new ServiceMaps(datapath.loaded.tables);
      await runInSlices(maps.adopt());
      this.#maps = maps;
      this.#services.replaceMaps(maps);
      this.#services.markAll(allOwners(store));
      await this.#round(true);
    }
    events.emit("repaired", "entry", datapath.writes - writes);
  }
}
