import { Links } from "../../datapath/attach/links.ts";
import type { Loaded } from "../../datapath/state/load.ts";
import type { Pins } from "../../datapath/state/pins.ts";
import { codeOf } from "../../fault.ts";
import type { Link, Native } from "../../native.ts";
import type { XdpState } from "./maps.ts";

/** Why a device stays on tc. */
export const XDP_REASONS: Readonly<Record<Exclude<XdpState, "on">, string>> = {
  no_driver: "its driver cannot run XDP, or not at this MTU",
  busy: "it has another XDP program",
  no_transmit: "it cannot transmit XDP frames (a veth can when its peer has GRO or XDP)",
};

/** Puts the XDP program on the uplinks that can take it, and says in fl_xdp_devices what became of each. */
export class XdpHooks {
  readonly #native: Native;
  readonly #links: Links;
  readonly #loaded: Loaded;
  #applied = false;

  constructor(native: Native, pins: Pins, loaded: Loaded) {
    this.#native = native;
    this.#links = new Links(native, pins);
    this.#loaded = loaded;
  }

  /**
   * Returns the devices whose state has changed, and at first all. Frames go only to a device whose entry
   * says "on".
   */
  apply(uplinks: readonly Link[]): { link: Link; state: XdpState }[] {
    const table = this.#loaded.tables.xdp_devices;
    const wanted = new Set(uplinks.map(({ index }) => index));
    for (const [index] of [...table.entries()]) if (!wanted.has(index)) table.delete(index);
    for (const name of this.#links.names()) {
      if (name.startsWith("xdp-") && !wanted.has(Number(name.slice(4)))) this.#links.remove(name);
    }
    const changed = uplinks.flatMap((link) => {
      const before = table.get(link.index);
      const state = this.#attach(link, before);
      if (state !== before) table.set(link.index, state);
      if (state !== "on") this.#links.remove(`xdp-${link.index}`);
      return state !== before || !this.#applied ? [{ link, state }] : [];
    });
    this.#applied = true;
    return changed;
  }

  #attach({ index, kind }: Link, before: XdpState | undefined): XdpState {
    const program = this.#loaded.program("fl_xdp");
    try {
      // A veth drops XDP frames unless its peer has GRO or XDP, which only Linux 6.3 and later can tell.
      // Any other device shows it only once attached. That is tried once, since attaching resets some NICs.
      if (kind === "veth" ? !this.#native.transmitsXdp(index) : before === "no_transmit")
        return "no_transmit";
      this.#links.ensure(`xdp-${index}`, program, index, () => this.#native.linkXdp(program, index));
      // Most drivers can transmit only once they have a program.
      return this.#native.transmitsXdp(index) === false ? "no_transmit" : "on";
    } catch (error) {
      return codeOf(error) === "EBUSY" || codeOf(error) === "EEXIST" ? "busy" : "no_driver";
    }
  }
}
