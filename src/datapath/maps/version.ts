import { now } from "../../clock.ts";
import type { Tables } from "./tables.ts";

/**
 * Keeps fl_version, by which a UDP flow knows that it need not look its backend up again. It is 0 from
 * before the first write until `seal`, so an agent that dies in between leaves every flow checking.
 */
export class Version {
  readonly #table: Tables["version"];
  #sealed: boolean;

  /** The tables are those that `maps_uphold` in bpf/legacy/flow/find.h reads. */
  constructor({ version, frontends, backends, ejected, addresses, ports, port_ranges, port_spans }: Tables) {
    this.#table = version;
    this.#sealed = Boolean(version.get(0));
    for (const table of [frontends, backends, ejected, addresses, ports, port_ranges, port_spans])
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
