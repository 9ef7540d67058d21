import type { Feature, Seams } from "../../agent/feature.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import { runInSlices } from "../../time-slices.ts";
import { MaglevTables } from "./maglev-tables.ts";

/** A table that did not fit is tried again this much later, since each try builds it anew. */
const RETRY_MS = 10_000;

/** Writes the Maglev tables that are due, one at a time. */
export class Maglev implements Feature {
  readonly #tables: MaglevTables;
  readonly #events: Seams["events"];
  /** By service id, when a table whose write failed may be tried again. */
  #retryAt = new Map<number, number>();

  constructor({ datapath, options, events, wake }: Seams) {
    this.#tables = new MaglevTables(datapath.loaded.tables, options.algorithm);
    this.#events = events;
    // After a round, so that the Services are served first.
    events.on("idle", () => this.pending && wake());
  }

  get pending(): boolean {
    return this.#tables.due.length > 0;
  }

  followPort(port: StoredPort): void {
    this.#tables.follow(port);
  }

  adopt(): Promise<void> {
    return runInSlices(this.#tables.adopt());
  }

  step(): Promise<number> {
    return runInSlices(this.#sync());
  }

  audit(): Generator<void, number> {
    return this.#tables.audit();
  }

  *#sync(): Generator<void, number> {
    const before = this.#retryAt;
    this.#retryAt = new Map();
    for (const id of this.#tables.due) {
      const retryAt = before.get(id) ?? 0;
      if (retryAt > performance.now()) this.#retryAt.set(id, retryAt);
      else yield* this.#write(id);
    }
    if (this.#tables.due.length > this.#retryAt.size) return 0;
    return this.#retryAt.size > 0 ? RETRY_MS : Infinity;
  }

  *#write(id: number): Generator<void> {
    try {
      yield* this.#tables.write(id);
    } catch (error) {
      if (!(error instanceof WriteError)) throw error;
      this.#retryAt.set(id, performance.now() + RETRY_MS);
      this.#events.emit("failed", undefined, error);
    }
  }
}
