import type { PortUse } from "./layout.ts";
import type { Table } from "./table.ts";

export type Use = keyof PortUse;

const PORTS = 65536;
const UNUSED: PortUse = {
  tcpFrontend: false,
  udpFrontend: false,
  udpOrSctpBackend: false,
  sctpFrontend: false,
};

/**
 * Keeps fl_ports, by which the programs skip lookups for ports that nothing uses. A flag is set before the
 * entry that needs it, and cleared after the last has gone.
 */
export class PortUses {
  readonly #table: Table<number, PortUse>;
  readonly #stored = new Map<number, PortUse>();
  readonly #counts: Record<Use, Uint32Array> = {
    tcpFrontend: new Uint32Array(PORTS),
    udpFrontend: new Uint32Array(PORTS),
    udpOrSctpBackend: new Uint32Array(PORTS),
    sctpFrontend: new Uint32Array(PORTS),
  };
  readonly #unsettled = new Set<number>();

  constructor(table: Table<number, PortUse>) {
    this.#table = table;
  }

  /** Takes an entry that was read back from the map. */
  adopt(port: number, use: PortUse): void {
    if (!use.tcpFrontend && !use.udpFrontend && !use.udpOrSctpBackend && !use.sctpFrontend) return;
    this.#stored.set(port, use);
    this.#unsettled.add(port);
  }

  raise(port: number, use: Use): void {
    const stored = this.#stored.get(port) ?? UNUSED;
    if (stored[use]) return;
    this.#unsettled.add(port);
    this.#write(port, { ...stored, [use]: true });
  }

  count(port: number, use: Use, change: 1 | -1): void {
    this.#counts[use][port] = (this.#counts[use][port] ?? 0) + change;
    this.#unsettled.add(port);
  }

  /** Makes the flags equal to the counts. */
  *settle(): Generator<void> {
    for (const port of this.#unsettled) {
      const stored = this.#stored.get(port) ?? UNUSED;
      const wanted = { ...UNUSED };
      const uses = Object.keys(UNUSED) as Use[];
      for (const use of uses) wanted[use] = this.#counts[use][port] !== 0;
      if (uses.some((use) => wanted[use] !== stored[use])) this.#write(port, wanted);
      this.#unsettled.delete(port);
      yield;
    }
  }

  /** What the map should hold. It is an array, with an entry for every port. */
  *entries(): Generator<[number, PortUse]> {
    for (let port = 0; port < PORTS; port++) yield [port, this.#stored.get(port) ?? UNUSED];
  }

  #write(port: number, use: PortUse): void {
    this.#table.set(port, use);
    this.#stored.set(port, use);
  }
}
