import type { ServiceMaps } from "../../datapath/maps/service-maps.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import { compact, NONE, objectKey } from "../../model/records.ts";
import { type Claim, Claims, conflictNotice, type Share, sharer } from "../../plan/claims.ts";
import {
  frontendId,
  isPortRanges,
  type Owner,
  type Plan,
  type PortPlan,
  type PortSpan,
  portId,
} from "../../plan/plan.ts";
import { withExternalRanges } from "../../plan/source-ranges.ts";
import { each, whileTrue } from "../../time-slices.ts";
import type { SyncEvents } from "../events.ts";
import { type OwnerId, ownerId, splitOwnerId } from "../planner.ts";

/** Gives undefined for an owner that is gone. */
export type Planner = (owner: OwnerId) => Plan | undefined;

/** An update yields this between its phases: add backends, move frontends, remove the rest. */
export const END_OF_PHASE = "end of phase";
export const PHASES = 3;

/** The steps of one owner's update. It returns whether the maps now hold all of the plan, and no more. */
export type Update = Generator<unknown, boolean>;

/** What the maps may hold for one owner. */
interface Stored {
  readonly ports: readonly string[];
  /** Undefined until this process has planned the owner. */
  readonly claims: readonly Claim[] | undefined;
  /** Frontends that the next update must write: an earlier run left them, or a write failed. */
  readonly staleFrontends: readonly string[];
}

/** The first round holds the pending writes of every owner, and most have nothing to retire. */
const NO_PORTS = new Map<string, undefined>();
const NOTHING: Stored = { ports: NONE, claims: undefined, staleFrontends: NONE };

/** The work that an update has left after its first phase. Each later phase deletes from it what it has done. */
interface PendingWrites {
  readonly owner: Owner | undefined;
  /** The first of each map. */
  readonly errors: WriteError[];
  /** Each frontend that the owner claims, or claimed before. */
  readonly frontends: Set<string>;
  /** The ports with entries to delete: those that their plan lacks, or with no plan, all. */
  readonly portsToRetire: Map<string, PortPlan | undefined>;
}

/**
 * Brings the maps to one owner's plan. What is pointed at is written before the pointer, and removed after it.
 * The updates of different owners may be interleaved in any way, since they share only the frontends.
 */
export class OwnerWriter {
  /** The kinds of owner whose records are all in the store. */
  readonly completeKinds: Set<Owner["kind"]> = new Set();
  readonly #maps: ServiceMaps;
  readonly #plan: Planner;
  readonly #events: SyncEvents;
  readonly #claims = new Claims();
  readonly #stored = new Map<OwnerId, Stored>();
  /** The ports that could not be prepared, so that no frontend may be moved to them. */
  readonly #unusable = new Set<string>();
  /** Lists of claims to port ranges that the maps hold, so that the owners of one address do not each compare them. */
  readonly #sharedOut = new WeakSet<readonly Claim[]>();

  constructor(maps: ServiceMaps, plan: Planner, events: SyncEvents) {
    this.#maps = maps;
    this.#plan = plan;
    this.#events = events;
  }

  /** Reads back what an earlier run left. */
  *adopt(): Generator<void> {
    const adopted = new Map<OwnerId, { ports: string[]; claims: undefined; staleFrontends: string[] }>();
    yield* this.#maps.adopt(({ port, name, frontends }) => {
      const id = ownerId(
        name?.owner === "pod" ? "Pod" : "Service",
        objectKey(name?.namespace ?? "", name?.name ?? ""),
      );
      const known = adopted.get(id);
      known?.ports.push(port);
      for (const frontend of frontends) known?.staleFrontends.push(frontend);
      const stored = known ?? { ports: [port], claims: undefined, staleFrontends: [...frontends] };
      adopted.set(id, stored);
      this.#stored.set(id, stored);
    });
  }

  /** The owners that only an earlier run has planned. */
  unplanned(kind: Owner["kind"]): OwnerId[] {
    return [...this.#stored].flatMap(([id, { claims }]) =>
      !claims && splitOwnerId(id)[0] === kind ? id : [],
    );
  }

  *update(id: OwnerId): Update {
    this.#events.emit("updateStart", id);
    const pending = yield* this.#prepare(id);
    let done = true;
    if (pending) {
      yield END_OF_PHASE;
      yield* this.#writeFrontends(pending);
      yield END_OF_PHASE;
      if (pending.portsToRetire.size > 0) yield* this.#retire(pending);
      done = this.#noteLeftovers(id, pending);
    }
    this.#events.emit("updateEnd", id, pending?.errors ?? NONE);
    return done;
  }

  /** Gives undefined if what the maps hold for the owner is to stay as it is. */
  *#prepare(id: OwnerId): Generator<void, PendingWrites | undefined> {
    const before = this.#stored.get(id) ?? NOTHING;
    const planned = this.#plan(id);
    const plan = planned?.keepsExternalRanges
      ? withExternalRanges(planned, yield* this.#maps.externalRangesOf(before.ports))
      : planned;
    if (plan) for (const notice of plan.notices) yield void this.#events.emit("notice", plan.owner, notice);
    if (plan?.refused && !before.claims) yield* this.#claimStored(id, plan.owner, before);
    // An owner of an earlier run may only be missing because its manifest or its list has not been read.
    const mayExist = !plan && !before.claims && !this.completeKinds.has(splitOwnerId(id)[0]);
    if (plan?.refused || mayExist) return undefined;
    this.#events.emit("planned", id, plan);

    const pending: PendingWrites = {
      owner: plan?.owner,
      errors: [],
      frontends: new Set(before.staleFrontends),
      portsToRetire: new Map(before.ports.map((port) => [port, undefined])),
    };
    const ports = new Map(plan?.ports.map((port) => [portId(port.name), port]));
    for (const [port, wanted] of ports) yield* this.#preparePort(port, wanted, pending);

    // The old frontends are written first, so that in a full map they make room for the new ones.
    yield* each(before.claims ?? NONE, (claim) => pending.frontends.add(claim.id));
    // The new claims come before the old ones go, or a loser could take a frontend in between.
    const claims = plan ? yield* this.#claim(plan.owner, ports, pending) : NONE;
    yield* each(before.claims ?? NONE, (claim) => this.#claims.remove(claim));
    this.#stored.set(id, { ports: [...ports.keys()], claims, staleFrontends: NONE });
    return pending.portsToRetire.size > 0 ? pending : Object.assign(pending, { portsToRetire: NO_PORTS });
  }

  /** A refused owner keeps what an earlier run stored for it, and so must defend those frontends. */
  *#claimStored(id: OwnerId, owner: Owner, { ports, staleFrontends }: Stored): Generator<void> {
    const claims: Claim[] = [];
    yield* each(this.#maps.frontendsOf(ports, staleFrontends), (stored) => {
      const claim = { ...stored, owner };
      this.#claims.add(claim);
      claims.push(claim);
    });
    this.#stored.set(id, { ports, claims, staleFrontends });
  }

  *#preparePort(port: string, plan: PortPlan, pending: PendingWrites): Generator<void> {
    pending.portsToRetire.delete(port);
    // The Service's slices may be in a manifest that cannot be read yet.
    if (!this.completeKinds.has("Service") && plan.backends.size === 0 && this.#maps.backendsOf(port)?.size) {
      this.#unusable.add(port);
      return;
    }
    try {
      const full = yield* this.#maps.prepare(port, plan);
      this.#unusable.delete(port);
      if (full) this.#failed(pending, full);
      if (full || this.#maps.hasSurplus(port, plan)) pending.portsToRetire.set(port, plan);
    } catch (error) {
      this.#unusable.add(port);
      this.#failed(pending, error);
    }
    yield;
  }

  *#claim(
    owner: Owner,
    ports: ReadonlyMap<string, PortPlan>,
    pending: PendingWrites,
  ): Generator<void, readonly Claim[]> {
    const claims: Claim[] = [];
    for (const [port, { frontends }] of ports) {
      for (const frontend of frontends) {
        const claim = { id: frontendId(frontend), frontend, owner, port };
        this.#claims.add(claim);
        claims.push(claim);
        pending.frontends.add(claim.id);
        yield;
      }
    }
    return compact(claims);
  }

  /** Points each frontend at the claim that wins it, which may be another owner's, or deletes it if there is none. */
  *#writeFrontends(pending: PendingWrites): Generator<void> {
    for (const id of pending.frontends) {
      yield;
      if (isPortRanges(id)) yield* this.#writePortRanges(id, pending);
      else yield* this.#writeFrontend(id, pending);
    }
  }

  *#writeFrontend(id: string, pending: PendingWrites): Generator<void> {
    const [winner, ...losers] = this.#claims.on(id);
    if (winner && this.#unusable.has(winner.port)) return;
    try {
      if (winner) this.#maps.setFrontend(id, winner.frontend, winner.port);
      else this.#maps.deleteFrontend(id);
      pending.frontends.delete(id);
    } catch (error) {
      this.#failed(pending, error);
    }
    if (winner && losers.length > 0) yield* each(losers, (loser) => this.#tellLoser(winner, loser));
  }

  /** The same for the ranges of one address and protocol, where each port has a winner of its own. */
  *#writePortRanges(id: string, pending: PendingWrites): Generator<void> {
    try {
      for (let done = false; !done; ) {
        const claims = this.#claims.on(id);
        // Another owner's update may change the claims between two steps.
        done = yield* whileTrue(() => claims === this.#claims.on(id), this.#writeShares(id, claims));
      }
      if (this.#claims.on(id).every(({ port }) => !this.#unusable.has(port))) pending.frontends.delete(id);
    } catch (error) {
      this.#failed(pending, error);
    }
  }

  *#writeShares(id: string, claims: readonly Claim[]): Generator<void> {
    if (this.#sharedOut.has(claims)) return;
    const shareOf = sharer(claims);
    const shares: Share[] = [];
    for (const [index, claim] of claims.entries()) yield void shares.push(shareOf(claim, index));
    for (const { claim, lost } of shares) if (lost) this.#tellLoser(lost.winner, claim, lost.span);
    const usable = shares.filter(({ claim }) => !this.#unusable.has(claim.port));
    const kept = shares.flatMap(({ claim, spans }) => (this.#unusable.has(claim.port) ? spans : []));
    yield* this.#maps.setPortRanges(id, usable, kept);
    if (claims.length > 0 && usable.length === shares.length) this.#sharedOut.add(claims);
  }

  #tellLoser(winner: Claim, loser: Claim, span?: PortSpan): void {
    const notice = conflictNotice(winner, loser, span);
    if (notice) this.#events.emit("notice", loser.owner, notice);
  }

  *#retire(pending: PendingWrites): Generator<void> {
    const reached = this.#maps.reachedBy(pending.frontends);
    for (const [port, plan] of pending.portsToRetire) {
      yield;
      if (reached(port)) continue;
      try {
        yield* this.#maps.retire(port, plan);
        this.#unusable.delete(port);
        pending.portsToRetire.delete(port);
      } catch (error) {
        this.#failed(pending, error);
      }
    }
  }

  /** Keeps what is left to do for the owner's next update. Returns true if there is nothing. */
  #noteLeftovers(id: OwnerId, { owner, errors, frontends, portsToRetire }: PendingWrites): boolean {
    const { ports, claims } = this.#stored.get(id) ?? NOTHING;
    const done =
      errors.length + frontends.size + portsToRetire.size === 0 &&
      !ports.some((port) => this.#unusable.has(port));
    if (!done)
      this.#stored.set(id, {
        ports: [...new Set([...ports, ...portsToRetire.keys()])],
        claims,
        staleFrontends: [...frontends],
      });
    else if (!owner) this.#stored.delete(id);
    return done;
  }

  #failed({ owner, errors }: PendingWrites, error: unknown): void {
    if (!(error instanceof WriteError)) throw error;
    if (errors.some(({ map }) => map === error.map)) return;
    errors.push(error);
    this.#events.emit("failed", owner, error);
  }
}
