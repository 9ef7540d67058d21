import type { PortSpan } from "../../plan/plan.ts";
import type { NftSet } from "./set.ts";
import { PORT_BLOCK } from "./sets.ts";
import type { NftTable } from "./table.ts";

/** Keeps in a set each block of ports that some frontend uses. */
export class PortFilter {
  readonly #table: NftTable;
  readonly #set: NftSet;
  /** How many frontends each block has. */
  readonly #users = new Map<number, number>();

  constructor(table: NftTable, set: NftSet) {
    this.#table = table;
    this.#set = set;
    table.include(() => Array.from(this.#users.keys(), (block) => [set, block]));
  }

  count({ first, last }: PortSpan, change: 1 | -1): void {
    for (let block = first - (first % PORT_BLOCK); block <= last; block += PORT_BLOCK) {
      const users = (this.#users.get(block) ?? 0) + change;
      if (users === 0) this.#table.delete([this.#set, block]);
      else if (!this.#users.has(block)) this.#table.add([this.#set, block]);
      if (users === 0) this.#users.delete(block);
      else this.#users.set(block, users);
    }
  }
}
