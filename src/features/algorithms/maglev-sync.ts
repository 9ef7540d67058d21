import { WriteError } from "../../datapath/maps/table.ts";
import type { SyncEvents } from "../../sync/events.ts";
import type { MaglevTables } from "./maglev-tables.ts";

/** A table that did not fit is tried again this much later, since each try builds it anew. */
const RETRY_MS = 10_000;

/** Writes the Maglev tables that are due, one at a time. */
export class MaglevSync {
  readonly #tables: MaglevTables;
  readonly #events: SyncEvents;
  /** By service id, when a table whose write failed may be tried again. */
  #retryAt = new Map<number, number>();

  constructor(tables: MaglevTables, events: SyncEvents) {
    this.#tables = tables;
    this.#events = events;
  }

  get pending(): boolean {
    return this.#tables.due.length > 0;
  }

  /** Returns how long its loop may sleep. */
  *sync(): Generator<void, number> {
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
