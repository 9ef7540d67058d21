import { type Backend, type BackendSet, backendId, type PortName, type PortPlan } from "../../plan/plan.ts";
import {
  type BackendEntry,
  type CidrKey,
  cidrKey,
  type Endpoint,
  ID_BITS,
  type ServiceEntry,
} from "./layout.ts";
import type { PortUses } from "./port-uses.ts";
import { WriteError } from "./table.ts";
import type { Tables } from "./tables.ts";

export interface Maps {
  readonly tables: Tables;
  readonly uses: PortUses;
}

const SETS: readonly BackendSet[] = ["cluster", "local"];

export function sameFields<T extends object>(a: T | undefined, b: T): boolean {
  if (a === undefined) return false;
  for (const field in b) if (a[field] !== b[field]) return false;
  return true;
}

function rangeId(key: CidrKey): string {
  return `${key.addr}/${key.prefixLength}`;
}

function rangeKeys(plan: PortPlan | undefined): CidrKey[] {
  return (plan?.ranges ?? [])
    .map(cidrKey)
    .map((key) => ({ ...key, prefixLength: key.prefixLength + ID_BITS }));
}

function isIn(backend: Backend, set: BackendSet): boolean {
  return set === "cluster" ? backend.inClusterSet : backend.inLocalSet;
}

/**
 * What the maps hold under one service id, and the writes that change it. Maps have no transactions,
 * so `prepare` only adds and replaces, `retire` only removes, and frontends are moved in between.
 * This copy changes only after a write has succeeded, so a failed update can simply be run again.
 */
export class StoredPort {
  readonly id: number;
  name: PortName | undefined;
  entry: ServiceEntry | undefined;
  /** The `backendId` in each slot. Those past the entry's count are not in use. */
  readonly slots: Record<BackendSet, (string | undefined)[]> = { cluster: [], local: [] };
  readonly backends = new Map<string, Backend>();
  ranges: CidrKey[] = [];
  readonly #maps: Maps;

  constructor(id: number, maps: Maps) {
    this.id = id;
    this.#maps = maps;
  }

  /** When a map is full, the backends that fit are put to use and the error is returned, not thrown. */
  prepare(plan: PortPlan): WriteError | undefined {
    const { tables } = this.#maps;
    const isNew = !this.name;
    if (isNew) tables.names.add(this.id, plan.name);
    this.name = plan.name;
    if (!this.entry && (isNew || tables.connections.get(this.id) === undefined))
      tables.connections.add(this.id, 0n);
    if (plan.ranges.length > 0) this.#addRanges(plan);

    const shortfalls: WriteError[] = [];
    for (const [id, backend] of plan.backends) {
      if (this.#holds(id, backend)) continue;
      const set = (): boolean => fits(() => this.#setBackend(id, backend), shortfalls);
      if (!set() && !(this.#makeRoom(plan) && set())) break;
    }
    const entry: ServiceEntry = {
      clusterCount: this.#fillSlots("cluster", plan, shortfalls),
      localCount: this.#fillSlots("local", plan, shortfalls),
      affinitySeconds: plan.affinitySeconds,
    };
    if (!sameFields(this.entry, entry)) tables.services[this.entry ? "set" : "add"](this.id, entry);
    this.entry = entry;
    return shortfalls[0];
  }

  /** Removes what a prepared plan does not need, or with no plan, everything. */
  retire(plan: PortPlan | undefined): void {
    const { tables } = this.#maps;
    if (!plan && this.entry) {
      tables.services.delete(this.id);
      this.entry = undefined;
    }
    for (const set of SETS) this.#trimSlots(set);
    for (const [id, backend] of this.backends) {
      if (!plan?.backends.has(id)) this.#deleteBackend(id, backend);
    }
    if (this.ranges.length > 0) this.#trimRanges(plan);
    // The name goes last, so that whatever a crash leaves behind can still be told by it.
    if (plan) return;
    tables.connections.delete(this.id);
    if (this.name) tables.names.delete(this.id);
  }

  hasSurplus(plan: PortPlan): boolean {
    const unusedSlots = SETS.some((set) => this.slots[set].length > this.#slotsInUse(set));
    return unusedSlots || this.backends.size > plan.backends.size || this.ranges.length > 0;
  }

  adoptBackend(
    { addr, port }: Endpoint,
    { state, node, onThisNode, inClusterSet, inLocalSet }: BackendEntry,
  ): void {
    const backend: Backend = { state, node, addr, port, onThisNode, inClusterSet, inLocalSet };
    this.backends.set(backendId(backend), backend);
    if (this.name?.protocol === "udp") this.#maps.uses.count(backend.port, "udpBackend", 1);
  }

  /** Of two equal backends the plan's is kept, since it shares its strings with the records. */
  #holds(id: string, backend: Backend): boolean {
    const stored = this.backends.get(id);
    if (stored === backend) return true;
    if (!sameFields(stored, backend)) return false;
    this.backends.set(id, backend);
    return true;
  }

  /** In a full map a backend that is leaving gives its place to a new one. Its slot still leads to it. */
  #makeRoom(plan: PortPlan): boolean {
    const leaving = [...this.backends].find(([id]) => !plan.backends.has(id));
    if (leaving) this.#deleteBackend(...leaving);
    return leaving !== undefined;
  }

  #setBackend(id: string, backend: Backend): void {
    const { tables, uses } = this.#maps;
    const isNew = !this.backends.has(id);
    const counts = isNew && this.name?.protocol === "udp";
    if (counts) uses.raise(backend.port, "udpBackend");
    tables.backends[isNew ? "add" : "set"]({ service: this.id, endpoint: backend }, backend);
    this.backends.set(id, backend);
    if (counts) uses.count(backend.port, "udpBackend", 1);
  }

  #deleteBackend(id: string, backend: Backend): void {
    this.#maps.tables.backends.delete({ service: this.id, endpoint: backend });
    this.backends.delete(id);
    if (this.name?.protocol === "udp") this.#maps.uses.count(backend.port, "udpBackend", -1);
  }

  /**
   * Puts each member into one of the first slots, and returns how many that is. A member that is
   * there already stays. Every write stores a new member, so each slot in use is always old or new.
   */
  #fillSlots(set: BackendSet, plan: PortPlan, shortfalls: WriteError[]): number {
    const unplaced = new Map<string | undefined, Backend>();
    let planned = false;
    for (const [id, backend] of plan.backends) {
      if (!isIn(backend, set)) continue;
      planned = true;
      if (this.backends.has(id)) unplaced.set(id, backend);
    }
    const slots = this.slots[set];
    let count = unplaced.size;
    const free: number[] = [];
    for (let slot = count - 1; slot >= 0; slot--) {
      if (!unplaced.delete(slots[slot])) free.push(slot);
    }
    for (const [id, backend] of unplaced) {
      const slot = free.pop() ?? 0;
      const key = { service: this.id, set, slot };
      if (!fits(() => this.#maps.tables.slots[slots[slot] ? "set" : "add"](key, backend), shortfalls)) {
        count = slot;
        break;
      }
      slots[slot] = id;
    }
    // Grown by assignment, it has room for 16 more.
    if (unplaced.size > 1) this.slots[set] = slots.slice();
    // The old set is better than none.
    if (planned && count === 0) throw shortfalls[0];
    return count;
  }

  #slotsInUse(set: BackendSet): number {
    return (set === "cluster" ? this.entry?.clusterCount : this.entry?.localCount) ?? 0;
  }

  #trimSlots(set: BackendSet): void {
    const slots = this.slots[set];
    while (slots.length > this.#slotsInUse(set)) {
      if (slots.at(-1)) this.#maps.tables.slots.delete({ service: this.id, set, slot: slots.length - 1 });
      slots.pop();
    }
  }

  #addRanges(plan: PortPlan): void {
    const stored = new Set(this.ranges.map(rangeId));
    for (const key of rangeKeys(plan)) {
      if (stored.has(rangeId(key))) continue;
      this.#maps.tables.ranges.set({ ...key, service: this.id }, true);
      this.ranges.push(key);
      stored.add(rangeId(key));
    }
  }

  #trimRanges(plan: PortPlan | undefined): void {
    const wanted = new Set(rangeKeys(plan).map(rangeId));
    for (const key of this.ranges.filter((range) => !wanted.has(rangeId(range)))) {
      this.#maps.tables.ranges.delete({ ...key, service: this.id });
      this.ranges = this.ranges.filter((range) => range !== key);
    }
  }
}

function fits(write: () => void, shortfalls: WriteError[]): boolean {
  try {
    write();
    return true;
  } catch (error) {
    if (!(error instanceof WriteError && error.full)) throw error;
    shortfalls.push(error);
    return false;
  }
}
