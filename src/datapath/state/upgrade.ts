import type { Native } from "../../native.ts";
import { FilterExits } from "../attach/filter-exits.ts";
import { FrontendRoutes } from "../attach/frontend-routes.ts";
import { Links } from "../attach/links.ts";
import { SOCK_OPS } from "../attach/socket-hooks.ts";
import type { Pins } from "./pins.ts";

/** Takes a node over from the programs of layout 1 or 2, whose maps stay pinned until that is done. */
export class Upgrade {
  readonly #native: Native;
  readonly #pins: Pins;

  constructor(native: Native, pins: Pins) {
    this.#native = native;
    this.#pins = pins;
  }

  get unfinished(): boolean {
    return this.#pins.retired().some((folder) => this.#pins.has(folder, "fl_flows"));
  }

  /** Call it after trying to attach every hook. Returns how many flows it moved. */
  *finish(): Generator<void, number> {
    if (!this.unfinished) return 0;
    const links = new Links(this.#native, this.#pins);
    for (const name of links.names())
      if (name === SOCK_OPS || name.startsWith("xdp-")) yield links.remove(name);
    new FrontendRoutes(this.#native).removeAll();
    new FilterExits(this.#native).remove();
    return 0;
  }
}
