import { audit } from "../../datapath/maps/audit.ts";
import type { Layout } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { type Algorithm, algorithmOf } from "../../plan/plan.ts";
import { each, finish } from "../../time-slices.ts";
import { buildMaglevTable, MAGLEV_PART, MAGLEV_PARTS, needsMaglevTable } from "./maglev.ts";

/** The `backendId` in each slot of the Cluster set. */
type Slots = readonly string[];

function* partsOf(service: number, table: Uint16Array): Generator<Layout["maglev"]> {
  for (let part = 0; part < MAGLEV_PARTS; part++)
    yield [{ service, part }, { slots: table.subarray(part * MAGLEV_PART, (part + 1) * MAGLEV_PART) }];
}

/**
 * Keeps fl_maglev. A table names slots, and the programs check a slot against the set's size. So a table that lags still
 * leads only to usable backends, and can be built after its Service's update, when it holds up no other.
 */
export class MaglevTables {
  readonly #table: Tables["maglev"];
  readonly #byDefault: Algorithm;
  /** By service id, for the ports that need a table. */
  readonly #wanted = new Map<number, Slots>();
  /** The ids whose table is to be written or deleted, oldest first. */
  readonly #due = new Set<number>();

  constructor(tables: Tables, byDefault: Algorithm) {
    this.#table = tables.maglev;
    this.#byDefault = byDefault;
  }

  get due(): readonly number[] {
    return [...this.#due];
  }

  /** The ports that an earlier run left must be followed too, or their tables are deleted. */
  *adopt(): Generator<void> {
    yield* each(this.#table.track(), ([{ service }]) => this.#due.add(service));
  }

  /** Call it whenever a port's entry or slots may have changed. */
  follow({ id, entry, slots }: StoredPort): void {
    const algorithm = algorithmOf(entry, this.#byDefault);
    const count = algorithm === "maglev" ? (entry?.clusterCount ?? 0) : 0;
    if (!needsMaglevTable(count)) {
      if (this.#wanted.delete(id)) this.#due.add(id);
      return;
    }
    const before = this.#wanted.get(id);
    const now = Array.from({ length: count }, (_, slot) => slots.cluster[slot] ?? "");
    if (before?.length === count && before.every((backend, slot) => backend === now[slot])) return;
    this.#wanted.set(id, now);
    this.#due.add(id);
  }

  /** The id stays due if a write fails, or if its slots change meanwhile. */
  *write(id: number): Generator<void> {
    const slots = this.#wanted.get(id);
    if (slots) {
      for (const part of partsOf(id, yield* buildMaglevTable(slots))) yield this.#table.set(...part);
    } else {
      for (let part = 0; part < MAGLEV_PARTS; part++) yield this.#table.delete({ service: id, part });
    }
    if (this.#wanted.get(id) === slots) this.#due.delete(id);
  }

  audit(): Generator<void, number> {
    return audit(this.#table, this.#entries());
  }

  *#entries(): Generator<Layout["maglev"]> {
    for (const [id, slots] of this.#wanted) yield* partsOf(id, finish(buildMaglevTable(slots)));
  }
}
