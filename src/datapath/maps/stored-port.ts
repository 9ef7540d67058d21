import { splitHostPort } from "../../model/address.ts";
import {
  type Backend,
  type BackendSet,
  backendId,
  isIn,
  type PortName,
  type PortPlan,
} from "../../plan/plan.ts";
import { each, filter } from "../../time-slices.ts";
import type { BackendEntry, Endpoint, Layout, ServiceEntry } from "./layout.ts";
import type { PortMirror, ServiceMirror } from "./mirror.ts";
import type { PortUses } from "./port-uses.ts";
import { evenWrites, weightedWrites } from "./slots.ts";
import { RANGE_MAPS, type RangeMap, StoredRanges } from "./stored-ranges.ts";
import { WriteError } from "./table.ts";
import type { Tables } from "./tables.ts";

export interface Maps {
  readonly tables: Tables;
  readonly uses: PortUses;
  readonly mirror: ServiceMirror;
}

const SETS: readonly BackendSet[] = ["cluster", "local"];

const MOST_STANDBY = 0xffff;

export function sameFields<T extends object>(a: T | undefined, b: T): boolean {
  if (a === undefined) return false;
  for (const field in b) if (a[field] !== b[field]) return false;
  return true;
}

/**
 * What the maps hold under one service id, and the writes that change it. Maps have no transactions,
 * so `prepare` only adds and replaces, `retire` only removes, and frontends are moved in between.
 * This copy changes only after a write has succeeded, so a failed update can simply be run again.
 * Both yield after each write.
 */
export class StoredPort {
  readonly id: number;
  name: PortName | undefined;
  entry: ServiceEntry | undefined;
  /** The `backendId` in each slot. Those past the entry's count are not in use. */
  readonly slots: Record<BackendSet, (string | undefined)[]> = { cluster: [], local: [] };
  readonly backends = new Map<string, Backend>();
  /** Most ports have none. */
  ranges: Partial<Record<RangeMap, StoredRanges>> | undefined;
  readonly mirror: PortMirror;
  readonly #maps: Maps;

  constructor(id: number, maps: Maps) {
    this.id = id;
    this.#maps = maps;
    this.mirror = maps.mirror.openPort(this);
  }

  /** When a map is full, what fits is put to use and the error is returned, not thrown. */
  *prepare(plan: PortPlan): Generator<void, WriteError | undefined> {
    const { tables } = this.#maps;
    const isNew = !this.name;
    if (isNew) tables.names.add(this.id, plan.name);
    this.name = plan.name;
    if (!this.entry && (isNew || tables.connections.get(this.id) === undefined))
      tables.connections.add(this.id, 0n);
    const fullMaps: WriteError[] = [];
    // With only the ranges that fit, too few clients are admitted. Without this update, perhaps all would be.
    for (const [map, field] of RANGE_MAPS)
      if (plan[field].length > 0)
        yield* this.rangesIn(map).add(plan[field], (write) => fits(write, fullMaps));
    yield* this.#setBackends(plan, fullMaps);
    const entry: ServiceEntry = {
      clusterCount: yield* this.#fillSlots("cluster", plan, fullMaps),
      localCount: yield* this.#fillSlots("local", plan, fullMaps),
      affinitySeconds: plan.affinitySeconds,
      clientAddress: plan.settings.clientAddress,
      socketLb: plan.settings.socketLb,
      algorithm: plan.settings.algorithm,
      failover: plan.settings.failover,
      podsLackPort: plan.podsLackPort,
      weighted: (plan.slots?.cluster ?? plan.slots?.local) !== undefined,
      standby: Math.min(plan.standby ?? 0, MOST_STANDBY),
      drainMs: plan.drainMs ?? 0,
    };
    if (!sameFields(this.entry, entry)) tables.services[this.entry ? "set" : "add"](this.id, entry);
    this.entry = entry;
    return fullMaps[0];
  }

  /** Removes what a prepared plan does not need, or with no plan, everything. */
  *retire(plan: PortPlan | undefined): Generator<void> {
    const { tables } = this.#maps;
    if (!plan && this.entry) {
      tables.services.delete(this.id);
      this.entry = undefined;
    }
    for (const set of SETS) yield* this.#trimSlots(set);
    for (const backend of yield* this.#leaving(plan)) yield this.#deleteBackend(...backend);
    for (const [map, field] of RANGE_MAPS) yield* this.ranges?.[map]?.keepOnly(plan?.[field] ?? []) ?? [];
    // The name goes last, so that the next run can tell whose entries a crash left behind.
    if (plan) return;
    tables.connections.delete(this.id);
    if (this.name) tables.names.delete(this.id);
    this.name = undefined;
  }

  /** Whether `retire` has anything to remove, after a `prepare` in which everything fitted. */
  hasSurplus(plan: PortPlan): boolean {
    return (
      SETS.some((set) => this.slots[set].length > this.#slotsInUse(set)) ||
      this.backends.size > plan.backends.size ||
      RANGE_MAPS.some(([map, field]) => (this.ranges?.[map]?.cidrs.size ?? 0) > plan[field].length)
    );
  }

  *backendEntries(): Generator<Layout["backends"]> {
    for (const [id, backend] of this.backends) yield this.#entryOf(id, backend);
  }

  *slotEntries(): Generator<Layout["slots"]> {
    for (const set of SETS) {
      for (let slot = 0; slot < this.slots[set].length; slot++) {
        const { host, port } = splitHostPort(this.slots[set][slot] ?? "");
        if (port !== undefined)
          yield [
            { service: this.id, set, slot },
            { addr: host, port },
          ];
      }
    }
  }

  rangesIn(map: RangeMap): StoredRanges {
    this.ranges ??= {};
    this.ranges[map] ??= new StoredRanges(this.#maps.tables[map], this.id);
    return this.ranges[map];
  }

  /** Returns a write that must follow once all backends are adopted, if this one has no id of its own yet. */
  adoptBackend(
    { addr, port }: Endpoint,
    { state, node, onThisNode, inClusterSet, inLocalSet, id, zone, pod, group, joined }: BackendEntry,
  ): (() => void) | undefined {
    const backend: Backend = {
      state,
      node,
      addr,
      port,
      onThisNode,
      inClusterSet,
      inLocalSet,
      pod: pod || undefined,
      group: group || undefined,
      joined: joined || undefined,
    };
    const key = backendId(backend);
    this.backends.set(key, backend);
    if (this.#marksBackendPorts) this.#maps.uses.count(backend.port, "udpOrSctpBackend", 1);
    return this.mirror.adopt(key, backend, { id, zone }) ? undefined : () => this.#setBackend(key, backend);
  }

  /** No spread, which is slow. */
  #entryOf(key: string, backend: Backend): Layout["backends"] {
    const { state, node, onThisNode, inClusterSet, inLocalSet, pod = 0, group = 0, joined = 0 } = backend;
    const { id, zone } = this.mirror.name(key, backend);
    return [
      { service: this.id, endpoint: backend },
      { state, node, onThisNode, inClusterSet, inLocalSet, id, zone, pod, group, joined },
    ];
  }

  get #marksBackendPorts(): boolean {
    return this.name?.protocol === "udp" || this.name?.protocol === "sctp";
  }

  #leaving(plan: PortPlan | undefined): Generator<void, [string, Backend][]> {
    return filter(this.backends, ([id]) => !plan?.backends.has(id));
  }

  *#setBackends(plan: PortPlan, fullMaps: WriteError[]): Generator<void> {
    let leaving: [string, Backend][] | undefined;
    const changed = yield* filter(
      plan.backends,
      ([id, backend]) => !sameFields(this.backends.get(id), backend),
    );
    const added = yield* filter(changed, ([id]) => !this.backends.has(id));
    yield* each(added, (entry) => this.mirror.name(...entry));
    // No frontend leads to a port that has no entry yet, so its backends may reach the table later, with others.
    if (this.entry && added.length > 0) this.mirror.publish();
    for (const [id, backend] of changed) {
      const set = (): boolean => fits(() => this.#setBackend(id, backend), fullMaps);
      if (!set()) {
        // In a full map, a backend that is leaving makes room for a new one. Its slot still leads to it.
        leaving ??= yield* this.#leaving(plan);
        const old = leaving.pop();
        if (old) this.#deleteBackend(...old);
        if (!old || !set()) return;
      }
      yield;
    }
  }

  #setBackend(id: string, backend: Backend): void {
    const { tables, uses } = this.#maps;
    const isNew = !this.backends.has(id);
    const counts = isNew && this.#marksBackendPorts;
    if (counts) uses.raise(backend.port, "udpOrSctpBackend");
    tables.backends[isNew ? "add" : "set"](...this.#entryOf(id, backend));
    this.backends.set(id, backend);
    this.mirror.changed(id, backend);
    if (counts) uses.count(backend.port, "udpOrSctpBackend", 1);
  }

  #deleteBackend(id: string, backend: Backend): void {
    this.mirror.leaving(id);
    this.#maps.tables.backends.delete({ service: this.id, endpoint: backend });
    this.backends.delete(id);
    if (this.#marksBackendPorts) this.#maps.uses.count(backend.port, "udpOrSctpBackend", -1);
  }

  /**
   * Puts each member into the first slots, and returns how many those are. A member that is there
   * already stays. Every write stores a new member, so each slot in use is always old or new.
   */
  *#fillSlots(set: BackendSet, plan: PortPlan, fullMaps: WriteError[]): Generator<void, number> {
    const members = new Set<string | undefined>();
    let planned = false;
    yield* each(plan.backends, ([id, backend]) => {
      if (!isIn(backend, set)) return;
      planned = true;
      if (this.backends.has(id)) members.add(id);
    });
    if (!planned) return 0;
    const [slots, weights] = [this.slots[set], plan.slots?.[set]];
    let { count, writes } = weights
      ? weightedWrites(slots, weights, members)
      : yield* evenWrites(slots, members);
    for (const [slot, id = ""] of writes) {
      const [key, backend] = [{ service: this.id, set, slot }, this.backends.get(id) as Backend];
      if (!fits(() => this.#maps.tables.slots[slots[slot] ? "set" : "add"](key, backend), fullMaps)) {
        count = slot;
        break;
      }
      slots[slot] = id;
      yield;
    }
    // A copy has none of the spare room that the array got as it grew.
    if (writes.length > 1) this.slots[set] = slots.slice();
    // With no room for any new member, the old ones stay in use.
    if (count === 0) throw fullMaps[0];
    return count;
  }

  #slotsInUse(set: BackendSet): number {
    return (set === "cluster" ? this.entry?.clusterCount : this.entry?.localCount) ?? 0;
  }

  *#trimSlots(set: BackendSet): Generator<void> {
    const slots = this.slots[set];
    while (slots.length > this.#slotsInUse(set)) {
      if (slots.at(-1)) this.#maps.tables.slots.delete({ service: this.id, set, slot: slots.length - 1 });
      slots.pop();
      yield;
    }
  }
}

function fits(write: () => void, fullMaps: WriteError[]): boolean {
  try {
    write();
    return true;
  } catch (error) {
    if (!(error instanceof WriteError && error.full)) throw error;
    fullMaps.push(error);
    return false;
  }
}
