import type { ServiceMaps } from "../datapath/maps/service-maps.ts";
import { WriteError } from "../datapath/maps/table.ts";
import type { Owner } from "../plan/plan.ts";
import type { SyncEvents } from "./events.ts";
import { END_OF_PHASE, OwnerWriter, PHASES, type Planner, type Update } from "./owner-writer.ts";
import type { OwnerId } from "./planner.ts";

export interface RoundLimits {
  /** How many updates a round may start. */
  readonly owners: number;
  /** How many steps each may take in one phase. A step costs about as much as a map write. */
  readonly steps: number;
}

const LIMITS: RoundLimits = { owners: 100, steps: 500 };

/** The first round must know every claim before it moves a frontend, or a loser could take one for a while. */
const NO_LIMITS: RoundLimits = { owners: Infinity, steps: Infinity };

/**
 * Decides whose update runs when. An event only marks an owner, and a round plans it again from the records.
 * A round is short: a large update goes on in the next ones, beside whatever has changed by then.
 */
export class ServiceSync {
  readonly #maps: ServiceMaps;
  readonly #writer: OwnerWriter;
  readonly #events: SyncEvents;
  readonly #limits: RoundLimits;
  readonly #changed = new Set<OwnerId>();
  /** These get the room that changes leave in a round. */
  readonly #backlog = new Set<OwnerId>();
  readonly #running = new Map<OwnerId, Update>();
  readonly #failed = new Set<OwnerId>();
  readonly #kindsToPrune = new Set<Owner["kind"]>();
  #hasRun = false;
  #settled = true;

  constructor(maps: ServiceMaps, plan: Planner, events: SyncEvents, limits: RoundLimits = LIMITS) {
    this.#maps = maps;
    this.#writer = new OwnerWriter(maps, plan, events);
    this.#events = events;
    this.#limits = limits;
  }

  /** Comes before the first round. */
  adopt(): Generator<void> {
    return this.#writer.adopt();
  }

  mark(owners: Iterable<OwnerId>): void {
    for (const owner of owners) this.#changed.add(owner);
  }

  /** For many owners at once. Those that `mark` names later overtake them. */
  markBacklog(owners: Iterable<OwnerId>): void {
    for (const owner of owners) this.#backlog.add(owner);
  }

  retry(): void {
    this.markBacklog([...this.#failed].filter((owner) => !this.#running.has(owner)));
  }

  /** Says that the records of one kind are complete, so that what the maps hold beyond them can go. */
  prune(kind: Owner["kind"]): void {
    this.#writer.completeKinds.add(kind);
    this.#kindsToPrune.add(kind);
  }

  /** How many updates wait for a round, or for its end. */
  get queued(): number {
    return this.#changed.size + this.#backlog.size + this.#running.size + this.#kindsToPrune.size;
  }

  /** How many updates have left something unwritten. */
  get failures(): number {
    return this.#failed.size + Number(!this.#settled);
  }

  /** The updates go through each phase together, so a frontend passes from one owner to another with no gap. */
  *round(): Generator<void> {
    const limits = this.#hasRun ? this.#limits : NO_LIMITS;
    this.#hasRun = true;
    for (const kind of this.#kindsToPrune) this.markBacklog(this.#writer.unplanned(kind));
    this.#kindsToPrune.clear();
    yield* this.#start(this.#changed, limits.owners);
    yield* this.#start(this.#backlog, limits.owners - this.#running.size);
    for (let phase = 0; phase < PHASES; phase++) {
      for (const [owner, update] of this.#running) yield* this.#advance(owner, update, limits.steps);
    }
    yield* this.#settle();
  }

  /** An owner that changes during its update waits for the end of that, so that a busy one still gets done. */
  *#start(waiting: ReadonlySet<OwnerId>, most: number): Generator<void> {
    const end = this.#running.size + most;
    for (const owner of waiting) {
      if (this.#running.size >= end) return;
      if (this.#running.has(owner)) continue;
      this.#changed.delete(owner);
      this.#backlog.delete(owner);
      this.#running.set(owner, this.#writer.update(owner));
      yield;
    }
  }

  *#advance(owner: OwnerId, update: Update, steps: number): Generator<void> {
    for (let taken = 0; taken < steps; taken++) {
      const step = update.next();
      if (step.done) {
        this.#running.delete(owner);
        this.#failed[step.value ? "delete" : "add"](owner);
      }
      yield;
      if (step.done || step.value === END_OF_PHASE) return;
    }
  }

  *#settle(): Generator<void> {
    this.#settled = false;
    try {
      yield* this.#maps.settle();
      this.#settled = true;
    } catch (error) {
      if (!(error instanceof WriteError)) throw error;
      this.#events.emit("failed", undefined, error);
    }
  }
}
