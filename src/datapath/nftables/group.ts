import type { Element } from "./set.ts";
import type { NftTable } from "./table.ts";

/** A few elements of the table, which are always given as a whole. */
export class Group {
  readonly #table: NftTable;
  #elements: readonly Element[] = [];

  constructor(table: NftTable) {
    this.#table = table;
    table.include(() => this.#elements);
  }

  /** Each element must be there only once. Returns whether any has changed. */
  set(elements: readonly Element[]): boolean {
    const changed = this.#table.replace(this.#elements, elements);
    this.#elements = elements;
    return changed;
  }
}
