import type { Logger } from "pino";
import type { Config } from "../config/config.ts";
import type { DeviceHooks } from "../datapath/device-hooks.ts";
import type { Loaded } from "../datapath/load.ts";
import { ServiceMaps } from "../datapath/service-maps.ts";
import { messageOf } from "../fault.ts";
import type { Health } from "../health/health.ts";
import type { Change, Store } from "../model/store.ts";
import { type Network, planNode } from "../plan/node.ts";
import type { SyncEvents } from "./events.ts";
import { Bell, paced } from "./loop.ts";
import { NodeSync } from "./node-sync.ts";
import { affectedBy, allOwners, nodeOf, planOwner } from "./planner.ts";
import { ServiceSync } from "./service-sync.ts";

export interface AgentParts {
  readonly config: Config;
  readonly store: Store;
  readonly loaded: Loaded;
  readonly hooks: DeviceHooks;
  readonly readNetwork: () => Network;
  readonly events: SyncEvents;
  readonly health: Health;
  readonly log: Logger;
}

const RETRY_MS = 1000;

/** The one task that writes to the kernel. Everything else only tells it that something has changed. */
export class Agent {
  readonly #store: Store;
  readonly #parts: AgentParts;
  readonly #maps: ServiceMaps;
  readonly #services: ServiceSync;
  readonly #node: NodeSync;
  readonly #bell = new Bell();
  #networkDirty = true;
  #nodeFailed = false;
  #viewArrived = false;
  #inRound = false;

  constructor(parts: AgentParts) {
    this.#parts = parts;
    this.#store = parts.store;
    parts.store.onChange = (change) => this.#onChange(change);
    this.#maps = new ServiceMaps(parts.loaded.tables);
    this.#services = new ServiceSync(
      this.#maps,
      (owner) => planOwner(owner, this.#store, parts.config),
      parts.events,
    );
    this.#node = new NodeSync(parts.loaded, parts.hooks, parts.log);
  }

  /** How many updates have been seen and are not in the kernel yet. */
  get pending(): number {
    return this.#services.pending + Number(this.#networkDirty || this.#inRound || !this.#viewArrived);
  }

  networkChanged(): void {
    this.#networkDirty = true;
    this.#bell.ring();
  }

  /** Until now, a Service whose slices have not been listed would look as if it had no backends. */
  viewArrived(): void {
    this.#viewArrived = true;
    this.#services.mark(allOwners(this.#store));
    this.networkChanged();
  }

  viewComplete(): void {
    this.#services.prune();
    this.#bell.ring();
  }

  /** Stopping changes nothing in the kernel. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener("abort", () => this.#bell.ring());
    this.#syncNode();
    await paced(this.#maps.adopt());
    while (!signal.aborted) {
      if (this.#networkDirty || this.#node.failing) this.#syncNode();
      if (this.#viewArrived) {
        await this.#syncServices();
        this.#parts.events.emit("idle");
      }
      await this.#bell.wait(this.pending > 0 ? RETRY_MS : this.#parts.config.syncPeriodMs);
    }
  }

  #onChange(change: Change): void {
    this.#services.mark(affectedBy(change, this.#store));
    if (change.kind === "Node") this.#networkDirty = true;
    this.#parts.health.queued();
    this.#parts.events.emit("change", change);
    this.#bell.ring();
  }

  #syncNode(): void {
    const { config, readNetwork, health, log } = this.#parts;
    const node = nodeOf(this.#store, config.nodeName);
    health.nodeEligible = node?.eligible ?? true;
    try {
      this.#node.apply(planNode(readNetwork(), node, config), this.#viewArrived);
      this.#networkDirty = this.#nodeFailed = false;
    } catch (error) {
      this.#nodeFailed = true;
      log.error(
        `The node's devices and addresses were not updated: ${messageOf(error)}. It will be tried again.`,
      );
    }
  }

  async #syncServices(): Promise<void> {
    const { health, events, log } = this.#parts;
    if (health.programmed && this.#services.pending === 0) {
      if (!this.#nodeFailed) health.updated();
      return;
    }
    const started = performance.now();
    this.#inRound = true;
    events.emit("roundStart");
    await paced(this.#services.round());
    this.#inRound = false;
    events.emit("roundEnd", { seconds: (performance.now() - started) / 1000, full: !health.programmed });
    if (this.#nodeFailed) return;
    if (!health.programmed) {
      log.info(
        { services: this.#store.all("Service").size, hostPortPods: this.#store.all("Pod").size },
        "programmed",
      );
    }
    health.updated();
    if (this.#services.dirty) health.queued();
  }
}
