import type { ServiceMaps } from "../datapath/maps/service-maps.ts";
import { WriteError } from "../datapath/maps/table.ts";
import { compact } from "../model/records.ts";
import { type Claim, Claims, conflictNotice } from "../plan/claims.ts";
import {
  frontendId,
  type Owner,
  ownerOfPort,
  type Plan,
  type PortName,
  type PortPlan,
  portId,
} from "../plan/plan.ts";
import type { SyncEvents } from "./events.ts";
import type { OwnerId } from "./planner.ts";

interface Wanted {
  readonly owner: Owner;
  readonly plan: PortPlan;
}

/** The ports of one round that no frontend may lead to, and those that lack some backends. */
interface Shortfalls {
  readonly unusable: Set<string>;
  readonly incomplete: Set<string>;
}

/**
 * Brings the maps to what the plans say. An event only marks an owner as dirty, and a round plans it
 * again from the records. What a round could not write stays pending for the next one.
 */
export class ServiceSync {
  #maps: ServiceMaps;
  readonly #plan: (owner: OwnerId) => Plan | undefined;
  readonly #events: SyncEvents;
  readonly #claims = new Claims();
  readonly #planned = new Map<OwnerId, { ports: readonly string[]; claims: readonly Claim[] }>();

  readonly #dirty = new Set<OwnerId>();
  #everyOwner: Iterable<OwnerId> | undefined;
  /** Undefined for a port that is to go. */
  readonly #pendingPorts = new Map<string, Wanted | undefined>();
  readonly #pendingFrontends = new Set<string>();
  #prune = false;
  /** The kinds of owner whose records are all in the store. */
  readonly #complete = new Set<PortName["owner"]>();
  /** The Services that are past a limit. */
  readonly #refused = new Set<OwnerId>();
  #unsettled = false;

  constructor(maps: ServiceMaps, plan: (owner: OwnerId) => Plan | undefined, events: SyncEvents) {
    this.#maps = maps;
    this.#plan = plan;
    this.#events = events;
  }

  mark(owners: Iterable<OwnerId>): void {
    for (const owner of owners) this.#dirty.add(owner);
  }

  /** Leaves the listing to the next round, which can pause in it. */
  markAll(everyOwner: Iterable<OwnerId>): void {
    this.#everyOwner = everyOwner;
  }

  /** Says that the records of one kind are complete. The next round removes what the maps hold and no plan has. */
  prune(kind: PortName["owner"]): void {
    this.#complete.add(kind);
    this.#prune = true;
  }

  /** Starts over from a fresh reading of the maps. The caller marks every owner. */
  replaceMaps(maps: ServiceMaps): void {
    this.#maps = maps;
    this.#prune = this.#complete.size > 0;
    // With no plan to write them again, their claims could name a port that has gone.
    for (const id of this.#refused) {
      for (const claim of this.#planned.get(id)?.claims ?? []) this.#claims.remove(claim);
      this.#planned.delete(id);
    }
  }

  /** Whether something has changed since the last round began. */
  get dirty(): boolean {
    return this.#dirty.size > 0 || this.#everyOwner !== undefined || this.#prune;
  }

  /** Whether the last round left something unwritten. */
  get failing(): boolean {
    return this.#pendingPorts.size + this.#pendingFrontends.size > 0;
  }

  get pending(): number {
    return (
      this.#dirty.size +
      Number(this.#everyOwner !== undefined || this.#prune || this.#unsettled) +
      this.#pendingPorts.size +
      this.#pendingFrontends.size
    );
  }

  /** Yields between small steps. What is pointed at is written before the pointer, and removed after it. */
  *round(): Generator<void> {
    const prune = this.#prune;
    this.#prune = false;
    yield* this.#markEveryOwner();
    const shortfalls: Shortfalls = { unusable: new Set(), incomplete: new Set() };
    const { unusable, incomplete } = shortfalls;
    const retries = new Set(this.#pendingPorts.keys());
    for (const owner of [...this.#dirty]) {
      this.#dirty.delete(owner);
      for (const port of this.#replan(owner)) {
        retries.delete(port);
        this.#prepare(port, shortfalls);
      }
      yield;
    }
    for (const port of retries) yield this.#prepare(port, shortfalls);
    if (prune) yield* this.#markUnplanned();
    yield* this.#writeFrontends(unusable);

    const reached = this.#maps.reachedBy(this.#pendingFrontends);
    for (const [port, wanted] of this.#pendingPorts) {
      if (unusable.has(port) || reached(port)) continue;
      const retired = this.#attempt(wanted?.owner, () => this.#maps.retire(port, wanted?.plan));
      if (retired && !incomplete.has(port)) this.#pendingPorts.delete(port);
      yield;
    }
    this.#unsettled = !this.#attempt(undefined, () => this.#maps.settle());
  }

  *#markEveryOwner(): Generator<void> {
    const owners = this.#everyOwner ?? [];
    this.#everyOwner = undefined;
    for (const owner of owners) {
      this.#dirty.add(owner);
      yield;
    }
  }

  /** Gives the owner's ports. */
  #replan(id: OwnerId): readonly string[] {
    const after = this.#plan(id);
    if (after) for (const notice of after.notices) this.#events.emit("notice", after.owner, notice);
    if (after?.refused) {
      this.#refused.add(id);
      return [];
    }
    // What an earlier run left of it is in no plan.
    if (this.#refused.delete(id)) this.#prune = true;
    this.#events.emit("planned", id, after);
    this.#withdraw(id);
    return after ? this.#adopt(id, after) : [];
  }

  #withdraw(id: OwnerId): void {
    const before = this.#planned.get(id);
    for (const port of before?.ports ?? []) this.#pendingPorts.set(port, undefined);
    for (const claim of before?.claims ?? []) {
      this.#claims.remove(claim);
      this.#pendingFrontends.add(claim.id);
    }
    this.#planned.delete(id);
  }

  #adopt(id: OwnerId, after: Plan): readonly string[] {
    const { owner } = after;
    const claims: Claim[] = [];
    const ports = after.ports.map((plan) => {
      const port = portId(plan.name);
      this.#pendingPorts.set(port, { owner, plan });
      for (const frontend of plan.frontends) claims.push({ id: frontendId(frontend), frontend, owner, port });
      return port;
    });
    for (const claim of claims) {
      this.#claims.add(claim);
      this.#pendingFrontends.add(claim.id);
    }
    this.#planned.set(id, { ports, claims: compact(claims) });
    return ports;
  }

  *#markUnplanned(): Generator<void> {
    const planned = new Set<string>();
    for (const { ports } of this.#planned.values()) {
      for (const port of ports) planned.add(port);
      yield;
    }
    const kept = new Set<number>();
    for (const [port, service] of this.#maps.ports()) {
      if (this.#mustKeep(port)) kept.add(service);
      else if (!planned.has(port)) this.#pendingPorts.set(port, undefined);
      yield;
    }
    for (const [frontend, service] of this.#maps.frontends()) {
      if (!kept.has(service)) this.#pendingFrontends.add(frontend);
      yield;
    }
  }

  /** Whether a stored port may lack a plan though its owner exists. */
  #mustKeep(port: string): boolean {
    const [kind, key] = ownerOfPort(port).split(" ");
    if (kind === "pod") return !this.#complete.has("pod");
    return !this.#complete.has("service") || this.#refused.has(`Service ${key}`);
  }

  #prepare(port: string, { unusable, incomplete }: Shortfalls): void {
    const wanted = this.#pendingPorts.get(port);
    if (!wanted) return;
    // Its slices may be in a manifest that cannot be read yet.
    if (!this.#complete.has("service") && wanted.plan.backends.size === 0 && this.#maps.hasBackends(port)) {
      unusable.add(port);
      return;
    }
    const prepared = this.#attempt(wanted.owner, () => {
      const shortfall = this.#maps.prepare(port, wanted.plan);
      if (shortfall) {
        incomplete.add(port);
        this.#events.emit("failed", wanted.owner, shortfall);
      } else if (!this.#maps.hasSurplus(port, wanted.plan)) {
        // Kept until the round's end, the plans of a full sync would take as much memory as all else.
        this.#pendingPorts.delete(port);
      }
    });
    if (!prepared) unusable.add(port);
  }

  *#writeFrontends(unusable: ReadonlySet<string>): Generator<void> {
    for (const id of this.#pendingFrontends) {
      const claims = this.#claims.on(id);
      const winner = claims[0];
      if (winner && unusable.has(winner.port)) continue;
      const written = winner
        ? this.#attempt(winner.owner, () => this.#maps.setFrontend(id, winner.frontend, winner.port))
        : this.#attempt(undefined, () => this.#maps.deleteFrontend(id));
      if (written) this.#pendingFrontends.delete(id);
      if (winner && claims.length > 1) this.#tellLosers(winner, claims.slice(1));
      yield;
    }
  }

  #tellLosers(winner: Claim, losers: readonly Claim[]): void {
    for (const loser of losers) {
      const notice = conflictNotice(winner, loser);
      if (notice) this.#events.emit("notice", loser.owner, notice);
    }
  }

  #attempt(owner: Owner | undefined, write: () => void): boolean {
    try {
      write();
      return true;
    } catch (error) {
      if (!(error instanceof WriteError)) throw error;
      this.#events.emit("failed", owner, error);
      return false;
    }
  }
}
