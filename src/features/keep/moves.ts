import type { TableSync } from "../../agent/table/table.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { setSwitch, type Tables } from "../../datapath/maps/tables.ts";
import type { Element } from "../../datapath/nftables/set.ts";
import type { Conntrack } from "../../native-conntrack.ts";
import { algorithmOf } from "../../plan/plan.ts";
import { each } from "../../time-slices.ts";
import { asksToKeep, type KeepDefaults } from "./plan.ts";
import { MOVABLE_PORTS, MOVE_RULES } from "./rules.ts";

/** The agent's part in connections that a router moves between nodes. See bpf/features/keep/move.h. */
export class Moves {
  /** Whether the ports have changed since the last `write`. */
  pending: boolean = false;
  readonly #table: TableSync;
  readonly #defaults: KeepDefaults;
  readonly #ports = new Set<StoredPort>();
  #elements: readonly Element[] = [];

  constructor(table: TableSync, defaults: KeepDefaults) {
    this.#table = table;
    this.#defaults = defaults;
    table.table.include(() => this.#elements);
  }

  get inUse(): boolean {
    return this.#ports.size > 0;
  }

  follow(port: StoredPort): void {
    const { entry, name } = port;
    const movable =
      entry !== undefined &&
      name?.owner === "service" &&
      asksToKeep(entry, this.#defaults) &&
      algorithmOf(entry, this.#defaults.algorithm) === "maglev";
    if (movable) this.#ports.add(port);
    if (movable || this.#ports.delete(port)) this.pending = true;
  }

  /** Takes the maps of keep.bpf.o. */
  write(tables: Tables, on: boolean): void {
    const { table } = this.#table;
    const numbers = new Set<number>();
    for (const { name, backends } of on ? this.#ports : [])
      for (const { port, onThisNode } of name?.protocol === "tcp" ? backends.values() : [])
        if (onThisNode) numbers.add(port);
    const elements = Array.from(numbers, (port): Element => [MOVABLE_PORTS, port]);
    if (elements.length > 0) table.extend(MOVE_RULES, true);
    table.replace(this.#elements, elements);
    this.#elements = elements;
    this.#table.commit();
    if (elements.length === 0) table.extend(MOVE_RULES, false);
    setSwitch(tables.moves_on, on && this.inUse);
    this.pending = false;
  }

  *loosenEntries({ to_loosen }: Tables, conntrack: Conntrack): Generator<void> {
    yield* each([...to_loosen.entries()], ([tuple]) => {
      to_loosen.delete(tuple);
      conntrack.loosen(tuple);
    });
  }
}
