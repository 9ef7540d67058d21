import { now } from "../../clock.ts";
import type { Tables } from "./tables.ts";

/** The maps that decide whether a UDP flow may keep its backend. */
const CHECKED_BY_FLOWS = [
  "frontends",
  "backends",
  "addresses",
  "ports",
  "port_ranges",
  "port_spans",
  "ranges",
  "ext_ranges",
] as const;

/**
 * Keeps fl_version, by which a UDP flow knows that it need not look its backend up again. It is 0 from
 * before the first write until `seal`, so an agent that dies in between leaves every flow checking.
 */
export class Version {
  readonly #table: Tables["version"];
  #sealed: boolean;

  constructor(tables: Tables) {
    const { version } = tables;
    this.#table = version;
    this.#sealed = Boolean(version.get(0));
    for (const name of CHECKED_BY_FLOWS) this.cover(tables[name]);
  }

  /** From now on, a write to the table has every UDP flow check its backend. */
  cover(table: { beforeWrite: () => void }): void {
    table.beforeWrite = () => this.unseal();
  }

  unseal(): void {
    if (this.#sealed) this.#table.set(0, 0n);
    this.#sealed = false;
  }

  /** The clock never repeats a number for as long as a flow can live, whoever made the map. */
  seal(): void {
    if (!this.#sealed) this.#table.set(0, now());
    this.#sealed = true;
  }
}
