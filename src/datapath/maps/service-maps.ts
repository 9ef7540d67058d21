import {
  type Backend,
  backendId,
  type Frontend,
  type FrontendKey,
  frontendId,
  type PortPlan,
  portId,
} from "../../plan/plan.ts";
import type { FrontendEntry } from "./layout.ts";
import { PortUses, type Use } from "./port-uses.ts";
import { type Maps, StoredPort, sameFields } from "./stored-port.ts";
import type { WriteError } from "./table.ts";
import type { Tables } from "./tables.ts";

function useOf(key: FrontendKey): Use {
  return key.protocol === "tcp" ? "tcpFrontend" : "udpFrontend";
}

/** Spelt out, since V8 gives each result of a spread here a hidden class of its own. */
function storedFrontend(
  { addr, port, protocol, match }: FrontendKey,
  { kind, inside, outside, hasSourceRanges }: Omit<FrontendEntry, "service">,
  service: number,
): FrontendKey & FrontendEntry {
  return { addr, port, protocol, match, kind, inside, outside, hasSourceRanges, service };
}

/** The maps that describe Services and hostPorts, with a copy of what they hold to compare plans against. */
export class ServiceMaps {
  readonly #maps: Maps;
  readonly #ports = new Map<string, StoredPort>();
  readonly #frontends = new Map<string, FrontendKey & FrontendEntry>();
  #nextId = 1;

  constructor(tables: Tables) {
    this.#maps = { tables, uses: new PortUses(tables.ports) };
  }

  /** Reads back what the maps hold, ids included. It yields often, so that its caller can pause. */
  *adopt(): Generator<void> {
    const { tables, uses } = this.#maps;
    const byId = new Map<number, StoredPort>();
    const port = (id: number): StoredPort => {
      const stored = byId.get(id) ?? new StoredPort(id, this.#maps);
      byId.set(id, stored);
      return stored;
    };
    yield* each(tables.ports.track({ skipZeros: true }), (number, use) => uses.adopt(number, use));
    yield* each(tables.names.track(), (id, name) => {
      port(id).name = name;
    });
    yield* each(tables.services.track(), (id, entry) => {
      port(id).entry = entry;
    });
    yield* each(tables.backends.track(), (key, entry) => port(key.service).adoptBackend(key.endpoint, entry));
    yield* each(tables.slots.track(), (key, endpoint) => {
      port(key.service).slots[key.set][key.slot] = backendId(endpoint);
    });
    yield* each(tables.ranges.track(), ({ service, ...range }) => port(service).ranges.push(range));
    yield* each(tables.frontends.track(), (key, entry) => {
      port(entry.service);
      this.#frontends.set(frontendId(key), storedFrontend(key, entry, entry.service));
      uses.count(key.port, useOf(key), 1);
    });
    for (const [id, stored] of byId) {
      // One with no name, or a second of the same name, matches no plan and so gets pruned.
      const name = stored.name && portId(stored.name);
      this.#ports.set(name && !this.#ports.has(name) ? name : `unnamed ${id}`, stored);
      this.#nextId = Math.max(this.#nextId, id + 1);
      yield;
    }
  }

  /** Whether the maps hold anything but what we wrote. It yields often. */
  *audit(): Generator<void, boolean> {
    const { names, services, backends, slots, ranges, frontends, ports } = this.#maps.tables;
    for (const table of [names, services, backends, slots, ranges, frontends, ports]) {
      if (yield* table.drifted()) return true;
    }
    return false;
  }

  /** The backends of the port that a frontend leads to. */
  backendsBehind(frontend: string): Backend[] {
    const id = this.#frontends.get(frontend)?.service;
    const port = id === undefined ? undefined : [...this.#ports.values()].find((stored) => stored.id === id);
    return [...(port?.backends.values() ?? [])];
  }

  /** Each `portId`, with the service id that it has in the maps. */
  *ports(): Generator<[port: string, service: number]> {
    for (const [port, { id }] of this.#ports) yield [port, id];
  }

  /** Each `frontendId`, with the service id that it leads to. */
  *frontends(): Generator<[frontend: string, service: number]> {
    for (const [frontend, { service }] of this.#frontends) yield [frontend, service];
  }

  hasBackends(port: string): boolean {
    return (this.#ports.get(port)?.backends.size ?? 0) > 0;
  }

  /** Tells whether one of these frontends leads to a port. */
  reachedBy(frontends: Iterable<string>): (port: string) => boolean {
    const ids = new Set(Array.from(frontends, (frontend) => this.#frontends.get(frontend)?.service));
    ids.delete(undefined);
    return (port) => ids.has(this.#ports.get(port)?.id);
  }

  prepare(port: string, plan: PortPlan): WriteError | undefined {
    const stored = this.#ports.get(port) ?? new StoredPort(this.#nextId++, this.#maps);
    this.#ports.set(port, stored);
    return stored.prepare(plan);
  }

  /** Whether `retire` has anything to remove, after a `prepare` that fell short of nothing. */
  hasSurplus(port: string, plan: PortPlan): boolean {
    return this.#ports.get(port)?.hasSurplus(plan) ?? false;
  }

  retire(port: string, plan: PortPlan | undefined): void {
    this.#ports.get(port)?.retire(plan);
    if (!plan) this.#ports.delete(port);
  }

  /** The port must have been prepared. */
  setFrontend(id: string, frontend: Frontend, port: string): void {
    const { tables, uses } = this.#maps;
    const stored = this.#ports.get(port);
    if (!stored?.entry) throw new Error(`${port} is not in the maps`);
    const wanted = storedFrontend(frontend, frontend, stored.id);
    const before = this.#frontends.get(id);
    if (sameFields(before, wanted)) return;
    uses.raise(frontend.port, useOf(frontend));
    tables.frontends[before ? "set" : "add"](wanted, wanted);
    this.#frontends.set(id, wanted);
    if (!before) uses.count(frontend.port, useOf(frontend), 1);
  }

  deleteFrontend(id: string): void {
    const stored = this.#frontends.get(id);
    if (!stored) return;
    this.#maps.tables.frontends.delete(stored);
    this.#frontends.delete(id);
    this.#maps.uses.count(stored.port, useOf(stored), -1);
  }

  /** Ends a round of changes. */
  settle(): void {
    this.#maps.uses.settle();
  }
}

function* each<K, V>(entries: Iterable<[K, V]>, take: (key: K, value: V) => void): Generator<void> {
  for (const [key, value] of entries) {
    take(key, value);
    yield;
  }
}
