import type { Logger } from "pino";
import type { ClusterIpUse } from "../../datapath/maps/layout.ts";
import type { ServiceRangeMaps } from "../../datapath/maps/service-range.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import { NONE } from "../../model/records.ts";
import type { Store } from "../../model/store.ts";
import { overlapOf } from "../../plan/service-range.ts";
import type { SyncEvents } from "../events.ts";
import type { SyncOptions } from "../options.ts";
import { nodeOf, type OwnerId, splitOwnerId } from "../planner.ts";

export interface ServiceRangeParts {
  readonly store: Store;
  readonly options: SyncOptions;
  readonly events: SyncEvents;
  readonly log: Logger;
}

/**
 * Keeps the maps that say whose each address of the Service range is. It follows the updates of Services, since a
 * ClusterIP may refuse other ports only once its own are served.
 */
export class ServiceRangeSync {
  /** Whether the last `sync` ended early. */
  failed: boolean = false;
  readonly #maps: ServiceRangeMaps;
  readonly #parts: ServiceRangeParts;
  readonly #updating = new Map<OwnerId, { clusterIPs: readonly string[]; planned: boolean }>();
  readonly #clusterIPsOf = new Map<OwnerId, readonly string[]>();
  /** Only in manifests, or for a moment, has an address more than one. */
  readonly #holders = new Map<string, readonly OwnerId[]>();
  readonly #leftAlone = new Set<OwnerId>();
  readonly #dirty = new Set<string>();
  readonly #warned = new Set<string>();
  #subnets: readonly string[] = NONE;
  #knowsAllServices = false;
  #mustCompare = false;

  constructor(maps: ServiceRangeMaps, parts: ServiceRangeParts) {
    this.#maps = maps;
    this.#parts = parts;
    parts.events.on("updateStart", (owner) => {
      const [kind, key] = splitOwnerId(owner);
      const clusterIPs = parts.store.all("Service").get(key)?.clusterIPs ?? NONE;
      if (kind === "Service") this.#updating.set(owner, { clusterIPs, planned: false });
    });
    parts.events.on("planned", (owner, plan) => {
      const update = this.#updating.get(owner);
      if (update) update.planned = plan !== undefined;
    });
    parts.events.on("updateEnd", (owner, errors) => {
      const update = this.#updating.get(owner);
      this.#updating.delete(owner);
      if (update) this.#hold(owner, update.clusterIPs, update.planned && errors.length === 0);
    });
  }

  get pending(): boolean {
    return this.#knowsAllServices && (this.#mustCompare || this.#dirty.size > 0);
  }

  /** Comes before the first `sync`, which removes what no Service holds any more. */
  *adopt(): Generator<void> {
    yield* this.#maps.adopt();
    for (const address of this.#maps.clusterIps) this.#dirty.add(address);
  }

  /** Until now, what an earlier run stored is better informed. */
  servicesComplete(): void {
    this.#knowsAllServices = this.#mustCompare = true;
  }

  /** The ServiceCIDRs or the Node have changed, or someone else may have written. */
  recheck(): void {
    this.#mustCompare = true;
  }

  /** Takes those of the node's devices, and returns whether they have changed. */
  setSubnets(subnets: readonly string[]): boolean {
    if (subnets.join() === this.#subnets.join()) return false;
    this.#subnets = subnets;
    this.#mustCompare = true;
    return true;
  }

  /** Call it after a round. */
  *sync(): Generator<void> {
    if (!this.pending) return;
    this.#mustCompare = this.failed = false;
    for (const address of this.#dirty) {
      if (this.#attempt(() => this.#maps.setClusterIp(address, this.#useOf(address))))
        this.#dirty.delete(address);
      yield;
    }
    // With an entry missing, its address would count as unallocated.
    const write = (): void => {
      this.#maps.setCidrs(this.failed ? [] : this.#cidrs());
      this.#maps.publish(this.#parts.options.guardServiceRange);
    };
    if (!this.#attempt(write)) this.#mustCompare = true;
  }

  #attempt(write: () => void): boolean {
    try {
      write();
      return true;
    } catch (error) {
      if (!(error instanceof WriteError)) throw error;
      this.failed = true;
      this.#parts.events.emit("failed", undefined, error);
      return false;
    }
  }

  #hold(owner: OwnerId, clusterIPs: readonly string[], served: boolean): void {
    const before = this.#clusterIPsOf.get(owner) ?? NONE;
    const leftAlone = !served && clusterIPs.length > 0;
    if (before === clusterIPs && leftAlone === this.#leftAlone.has(owner)) return;
    for (const address of new Set([...before, ...clusterIPs])) {
      const others = (this.#holders.get(address) ?? NONE).filter((holder) => holder !== owner);
      const holders = clusterIPs.includes(address) ? others.concat(owner) : others;
      if (holders.length > 0) this.#holders.set(address, holders);
      else this.#holders.delete(address);
      this.#dirty.add(address);
    }
    this.#leftAlone[leftAlone ? "add" : "delete"](owner);
    if (clusterIPs.length > 0) this.#clusterIPsOf.set(owner, clusterIPs);
    else this.#clusterIPsOf.delete(owner);
  }

  #useOf(address: string): ClusterIpUse | undefined {
    const holders = this.#holders.get(address);
    return holders && (holders.some((owner) => this.#leftAlone.has(owner)) ? "left_alone" : "served");
  }

  #cidrs(): readonly string[] {
    const { store, options, log } = this.#parts;
    if (!store.isListed("ServiceCIDR")) return this.#maps.cidrs;
    const podCidrs = options.podDetection.by === "cidrs" ? options.podDetection.cidrs : NONE;
    const node = nodeOf(store, options);
    const networks = [
      ...(node?.addresses ?? NONE),
      ...(node?.podCIDRs ?? NONE),
      ...podCidrs,
      ...this.#subnets,
    ];
    const all = new Set([...store.all("ServiceCIDR").values()].flatMap(({ cidrs }) => cidrs));
    return [...all].filter((cidr) => {
      const overlap = overlapOf(cidr, networks);
      if (overlap === undefined || this.#warned.has(cidr)) return overlap === undefined;
      this.#warned.add(cidr);
      log.warn(
        `The ServiceCIDR ${cidr} overlaps ${overlap}, of this node or its pods, so no packet for it is dropped.`,
      );
      return false;
    });
  }
}
