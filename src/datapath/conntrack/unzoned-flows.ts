import { familyOf } from "../../model/address.ts";
import type { Conntrack } from "../../native-conntrack.ts";
import type { Nftables } from "../../native-nftables.ts";
import type { Endpoint } from "../maps/layout.ts";
import type { BackendName } from "../maps/mirror.ts";
import type { Tables } from "../maps/tables.ts";
import { readElements } from "../nftables/read.ts";
import { SETS } from "../nftables/sets.ts";
import type { Pins } from "../state/pins.ts";
import { dnatEntries } from "./entries.ts";
import { servicesAt, servingBackend } from "./owners.ts";

/**
 * A UDP flow that has no zone of ours finds its old conntrack entry whatever its tag says, so that entry must be deleted
 * when its backend stops, or its frontend goes. Each such backend is noted in bpffs until then, in case the agent dies.
 */
export class UnzonedFlows {
  readonly #conntrack: Conntrack;
  readonly #nftables: Nftables;
  readonly #tables: Tables;
  readonly #pins: Pins;

  constructor(conntrack: Conntrack, nftables: Nftables, tables: Tables, pins: Pins) {
    this.#conntrack = conntrack;
    this.#nftables = nftables;
    this.#tables = tables;
    this.#pins = pins;
  }

  /** Comes before the table says so. */
  backendStops({ id, zone }: BackendName, { addr, port }: Endpoint): void {
    this.#pins.note("stopped", [id, addr, port, zone].join("-"));
  }

  /** Comes once the maps and the table pick those backends no more, or a datagram could bring its entry back. */
  deleteStale(): void {
    const notes = this.#pins.notes("stopped");
    if (notes.length === 0) return;
    const unzoned = new Set(readElements(this.#nftables, SETS.unzoned).map(({ values }) => values[0]));
    const ourZones = new Set(notes.map((note) => Number(note.split("-")[3])));
    for (const note of notes) {
      const [id, addr = "", port] = note.split("-");
      if (unzoned.has(Number(id))) this.#deleteEntriesOf(addr, Number(port), ourZones);
      this.#pins.remove("stopped", note);
    }
  }

  /** The same address and port may still serve, again or for another Service. An entry in our zones stays for late replies. */
  #deleteEntriesOf(addr: string, port: number, ourZones: ReadonlySet<number>): void {
    const filter = { family: familyOf(addr), protocol: "udp", ...(port > 0 && { replyPort: port }) } as const;
    for (const { original, reply } of dnatEntries(this.#conntrack, filter)) {
      if (reply.src !== addr || (original.zone && ourZones.has(original.zone))) continue;
      if (!servingBackend(this.#tables, servicesAt(this.#tables, original), { addr, port: reply.sport }))
        this.#conntrack.delete(original);
    }
  }
}
