import { randomInt } from "node:crypto";
import { now, SECOND } from "../../clock.ts";
import { type Table, WriteError } from "../maps/table.ts";
import { FIRST_BACKEND_ID, TAG } from "./tag.ts";

const ZONES = 0x10000;
const ZONE_DRAWS = 64;

/** Gives out ids in a circle, so that a tag which names a backend that has gone names no other for a long time. */
export class BackendIds {
  readonly #used = new Uint8Array((TAG.id + 1) / 8);
  /** A table that was saved before a reboot is then unlikely to have the same ones. */
  #next = randomInt(FIRST_BACKEND_ID, TAG.id);

  /** False if the id is taken, or is none. */
  adopt(id: number): boolean {
    if (id < FIRST_BACKEND_ID || id > TAG.id || this.#isUsed(id)) return false;
    this.#flip(id);
    return true;
  }

  take(): number {
    for (let tries = 0; tries <= TAG.id; tries++) {
      const id = this.#next;
      this.#next = id === TAG.id ? FIRST_BACKEND_ID : id + 1;
      if (this.adopt(id)) return id;
    }
    throw new WriteError(
      "fl_backends",
      new Error(`all ${TAG.id + 1 - FIRST_BACKEND_ID} ids of backends are in use`),
    );
  }

  release(id: number): void {
    this.#flip(id);
  }

  #isUsed(id: number): boolean {
    return ((this.#used[id >> 3] ?? 0) & (1 << (id & 7))) !== 0;
  }

  #flip(id: number): void {
    this.#used[id >> 3] = (this.#used[id >> 3] ?? 0) ^ (1 << (id & 7));
  }
}

/**
 * Gives out conntrack zones. A zone that a backend gives up rests until its conntrack entries have expired, also over a
 * restart. Otherwise a flow that is picked for the zone's next backend would find its old entry, and the old backend.
 */
export class Zones {
  readonly #users = new Uint32Array(ZONES);
  readonly #releasedAt: Table<number, number>;
  readonly #restSeconds: number;
  /** The zones that are resting, oldest first, by the backend that had each. */
  readonly #released = new Map<string, number>();

  constructor(releasedAt: Table<number, number>, restSeconds: number) {
    this.#releasedAt = releasedAt;
    this.#restSeconds = restSeconds;
  }

  adopt(zone: number): void {
    this.#users[zone] = (this.#users[zone] ?? 0) + 1;
  }

  /** A backend that comes back finds its flows' entries again, so that these keep their source ports. */
  takeBack(backend: string): number | undefined {
    const zone = this.#released.get(backend);
    this.#released.delete(backend);
    if (zone === undefined || this.#users[zone] !== 0 || this.#hasRested(zone)) return undefined;
    this.adopt(zone);
    return zone;
  }

  /** Whether a zone that was just taken has had a backend before. */
  wasUsed(zone: number): boolean {
    return this.#users[zone] !== 1 || Boolean(this.#releasedAt.get(zone));
  }

  /**
   * With some 60,000 UDP backends, zones have to be shared. Entries of different frontends never meet, so any will do
   * that `ofSamePort` lacks.
   */
  take(ofSamePort: () => ReadonlySet<number>): number {
    let avoid: ReadonlySet<number> | undefined;
    for (let draws = 1; ; draws++) {
      const zone = randomInt(FIRST_BACKEND_ID, ZONES);
      if (draws > ZONE_DRAWS) avoid ??= ofSamePort();
      const free = avoid ? !avoid.has(zone) : this.#users[zone] === 0;
      if (!(free && this.#hasRested(zone)) && draws < 2 * ZONE_DRAWS) continue;
      this.adopt(zone);
      return zone;
    }
  }

  /** Comes before the backend leaves the maps, so that a crash in between loses nothing. */
  rest(zone: number): void {
    this.#releasedAt.set(zone, Number(now() / SECOND) + 1);
  }

  release(zone: number, backend: string): void {
    this.#users[zone] = (this.#users[zone] ?? 1) - 1;
    for (const [earlier, itsZone] of this.#released) {
      if (!this.#hasRested(itsZone)) break;
      this.#released.delete(earlier);
    }
    this.#released.set(backend, zone);
  }

  #hasRested(zone: number): boolean {
    const releasedAt = this.#releasedAt.get(zone);
    return !releasedAt || Number(now() / SECOND) > releasedAt + this.#restSeconds;
  }
}
