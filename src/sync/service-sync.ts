import type { ServiceMaps } from "../datapath/service-maps.ts";
import { WriteError } from "../datapath/table.ts";
import { type Claim, Claims, conflictNotice } from "../plan/claims.ts";
import { frontendId, type Owner, type Plan, type PortPlan, portId } from "../plan/plan.ts";
import type { SyncEvents } from "./events.ts";
import type { OwnerId } from "./planner.ts";

interface Wanted {
  readonly owner: Owner;
  readonly plan: PortPlan;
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
  readonly #planned = new Map<OwnerId, { ports: string[]; claims: Claim[] }>();

  readonly #dirty = new Set<OwnerId>();
  /** Undefined for a port that is to go. */
  readonly #pendingPorts = new Map<string, Wanted | undefined>();
  readonly #pendingFrontends = new Set<string>();
  #prune = false;
  #complete = false;
  #unsettled = false;

  constructor(maps: ServiceMaps, plan: (owner: OwnerId) => Plan | undefined, events: SyncEvents) {
    this.#maps = maps;
    this.#plan = plan;
    this.#events = events;
  }

  mark(owners: Iterable<OwnerId>): void {
    for (const owner of owners) this.#dirty.add(owner);
  }

  /** Says that the records are complete. The next round removes whatever the maps hold that no plan has. */
  prune(): void {
    this.#complete = true;
    this.#prune = true;
  }

  /** Starts over from a fresh reading of the maps. The caller marks every owner. */
  replaceMaps(maps: ServiceMaps): void {
    this.#maps = maps;
    this.#prune = this.#complete;
  }

  /** Whether something has changed since the last round began. */
  get dirty(): boolean {
    return this.#dirty.size > 0 || this.#prune;
  }

  /** Whether the last round left something unwritten. */
  get failing(): boolean {
    return this.#pendingPorts.size + this.#pendingFrontends.size > 0;
  }

  get pending(): number {
    return (
      this.#dirty.size +
      Number(this.#prune || this.#unsettled) +
      this.#pendingPorts.size +
      this.#pendingFrontends.size
    );
  }

  /** Yields between small steps. What is pointed at is written before the pointer, and removed after it. */
  *round(): Generator<void> {
    const prune = this.#prune;
    this.#prune = false;
    for (const owner of [...this.#dirty]) {
      this.#dirty.delete(owner);
      this.#replan(owner);
      yield;
    }
    if (prune) this.#markUnplanned();

    const unusable = new Set<string>();
    const incomplete = new Set<string>();
    yield* this.#preparePorts(unusable, incomplete);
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

  #replan(id: OwnerId): void {
    const before = this.#planned.get(id);
    for (const port of before?.ports ?? []) this.#pendingPorts.set(port, undefined);
    for (const claim of before?.claims ?? []) {
      this.#claims.remove(claim);
      this.#pendingFrontends.add(frontendId(claim.frontend));
    }
    this.#planned.delete(id);

    const after = this.#plan(id);
    this.#events.emit("planned", id, after);
    if (!after) return;
    const { owner, ports, notices } = after;
    const planned = { ports: [] as string[], claims: [] as Claim[] };
    for (const plan of ports) {
      const port = portId(plan.name);
      this.#pendingPorts.set(port, { owner, plan });
      planned.ports.push(port);
      planned.claims.push(...plan.frontends.map((frontend) => ({ frontend, owner, port })));
    }
    for (const claim of planned.claims) {
      this.#claims.add(claim);
      this.#pendingFrontends.add(frontendId(claim.frontend));
    }
    this.#planned.set(id, planned);
    for (const notice of notices) this.#events.emit("notice", owner, notice);
  }

  #markUnplanned(): void {
    const planned = new Set([...this.#planned.values()].flatMap(({ ports }) => ports));
    for (const port of this.#maps.portIds()) {
      if (!planned.has(port)) this.#pendingPorts.set(port, undefined);
    }
    for (const frontend of this.#maps.frontendIds()) this.#pendingFrontends.add(frontend);
  }

  *#preparePorts(unusable: Set<string>, incomplete: Set<string>): Generator<void> {
    for (const [port, wanted] of this.#pendingPorts) {
      if (!wanted) continue;
      // Its slices may be in a manifest that cannot be read yet.
      if (!this.#complete && wanted.plan.backends.size === 0 && this.#maps.hasBackends(port)) {
        unusable.add(port);
        continue;
      }
      const prepared = this.#attempt(wanted.owner, () => {
        const shortfall = this.#maps.prepare(port, wanted.plan);
        if (!shortfall) return;
        incomplete.add(port);
        this.#events.emit("failed", wanted.owner, shortfall);
      });
      if (!prepared) unusable.add(port);
      yield;
    }
  }

  *#writeFrontends(unusable: ReadonlySet<string>): Generator<void> {
    for (const id of this.#pendingFrontends) {
      const [winner, ...losers] = this.#claims.on(id);
      if (winner && unusable.has(winner.port)) continue;
      const written = winner
        ? this.#attempt(winner.owner, () => this.#maps.setFrontend(id, winner.frontend, winner.port))
        : this.#attempt(undefined, () => this.#maps.deleteFrontend(id));
      if (written) this.#pendingFrontends.delete(id);
      if (winner) this.#tellLosers(winner, losers);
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
