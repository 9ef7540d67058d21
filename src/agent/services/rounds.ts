import type { ServiceMaps } from "../../datapath/maps/service-maps.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import type { Owner } from "../../plan/plan.ts";
import type { SyncEvents } from "../events.ts";
import type { OwnerId } from "../planner.ts";
import { END_OF_PHASE, OwnerWriter, PHASES, type Planner, type Update } from "./owner-writer.ts";

export interface RoundLimits {
  /** How many updates a round may start. */
  readonly owners: number;
  /** Each may take this many steps in a phase, which is enough for a small one. A step is about one map write. */
  readonly steps: number;
  /** An update may take more steps until it has had this much time. */
  readonly milliseconds: number;
}

const LIMITS: RoundLimits = { owners: 100, steps: 50, milliseconds: 5 };

/** The first round must know every claim before it moves a frontend, or a loser could take one for a while. */
const NO_LIMITS: RoundLimits = { owners: Infinity, steps: Infinity, milliseconds: 0 };

function enqueue(queue: Map<OwnerId, number>, owners: Iterable<OwnerId>): void {
  const now = performance.now();
  for (const owner of owners) if (!queue.has(owner)) queue.set(owner, now);
}

/**
 * Decides whose update runs when. An event only marks an owner, and a round plans it again from the records.
 * A round is short: a large update goes on in the next ones, beside whatever has changed by then.
 */
export class Rounds {
  readonly #maps: ServiceMaps;
  readonly #writer: OwnerWriter;
  readonly #events: SyncEvents;
  readonly #limits: RoundLimits;
  /** Each waiting owner, with the time at which it was marked. The oldest is first. */
  readonly #changed = new Map<OwnerId, number>();
  /** The same for retries, pruning and the replanning of all owners. Changes overtake these. */
  readonly #backlog = new Map<OwnerId, number>();
  readonly #running = new Map<OwnerId, { update: Update; markedAt: number }>();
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
    enqueue(this.#changed, owners);
  }

  markBacklog(owners: Iterable<OwnerId>): void {
    enqueue(this.#backlog, owners);
  }

  retry(): void {
    this.markBacklog([...this.#failed].filter((owner) => !this.#running.has(owner)));
  }

  /** When the owner that has waited longest for the end of its update was marked, by `performance.now`. */
  get waitingSince(): number | undefined {
    const [[changed = Infinity], [backlog = Infinity]] = [this.#changed.values(), this.#backlog.values()];
    let oldest = Math.min(changed, backlog);
    for (const { markedAt } of this.#running.values()) oldest = Math.min(oldest, markedAt);
    return oldest === Infinity ? undefined : oldest;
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

  /** The updates go through each phase together, so a frontend passes between two small ones with no gap. */
  *round(): Generator<void> {
    const limits = this.#hasRun ? this.#limits : NO_LIMITS;
    this.#hasRun = true;
    for (const kind of this.#kindsToPrune) this.markBacklog(this.#writer.unplanned(kind));
    this.#kindsToPrune.clear();
    yield* this.#start(this.#changed, limits.owners);
    yield* this.#start(this.#backlog, Math.max(1, limits.owners - this.#running.size));
    const postponed = new Set<OwnerId>();
    for (let phase = 0; phase < PHASES; phase++) {
      for (const [owner, { update }] of this.#running) {
        if (!postponed.has(owner) && !(yield* this.#runPhase(owner, update, limits))) postponed.add(owner);
      }
    }
    yield* this.#settle();
  }

  /** An owner that changes during its update waits for the end of that, so that a busy one still gets done. */
  *#start(waiting: ReadonlyMap<OwnerId, number>, most: number): Generator<void> {
    const end = this.#running.size + most;
    for (const [owner, markedAt] of waiting) {
      if (this.#running.size >= end) return;
      if (this.#running.has(owner)) continue;
      this.#changed.delete(owner);
      this.#backlog.delete(owner);
      this.#running.set(owner, { update: this.#writer.update(owner), markedAt });
      yield;
    }
  }

  /** Returns false if the update has used up its share of this round. */
  *#runPhase(owner: OwnerId, update: Update, { steps, milliseconds }: RoundLimits): Generator<void, boolean> {
    const deadline = performance.now() + milliseconds;
    for (let taken = 0; taken < steps || performance.now() < deadline; taken++) {
      const step = update.next();
      if (step.done) {
        this.#running.delete(owner);
        this.#failed[step.value ? "delete" : "add"](owner);
      }
      const ended = step.done || step.value === END_OF_PHASE;
      // A yield passes through every caller, and costs about as much as a step.
      if (ended || taken % 8 === 7) yield;
      if (ended) return true;
    }
    return false;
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
