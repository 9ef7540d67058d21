/** Carries the counters of rules.ts over to fl_traffic, so that readers have one place to look. */
import { servicesAt } from "../../datapath/conntrack/owners.ts";
import type { Tuple } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { PROTOCOL_NUMBERS } from "../../datapath/nftables/fields.ts";
import { type Counted, readElements } from "../../datapath/nftables/read.ts";
import type { NftSet } from "../../datapath/nftables/set.ts";
import { TABLE } from "../../datapath/nftables/sets.ts";
import type { NftTable } from "../../datapath/nftables/table.ts";
import { DROP_REASONS, FIRST_BACKEND_ID } from "../../datapath/nftables/tag.ts";
import { familyOf } from "../../model/address.ts";
import { each } from "../../time-slices.ts";
import { BY_TABLE, type CountedBackend, type TrafficEntry, wholePort } from "./maps.ts";
import { OPENED, RECEIVED, REFUSED, RULES, SENT, STOPPED } from "./rules.ts";

type Field = Exclude<keyof TrafficEntry, "backend" | "handshakes">;

/** What an element counts for, and what it had counted when it was last read. */
interface Known extends Pick<Counted, "packets" | "bytes"> {
  backend?: CountedBackend | undefined;
}

/** Of IP and UDP. */
const HEADER_BYTES = { IPv4: 28, IPv6: 48 } as const;

const BY_BACKEND: readonly [NftSet, by: "id" | "zone", Field][] = [
  [OPENED, "id", "connections"],
  [SENT, "id", "sent"],
  [RECEIVED, "zone", "received"],
  [REFUSED, "zone", "refused"],
];

const idOf = (set: NftSet, { values }: Counted): string => `${set.name} ${values.join()}`;

export class TableCounts {
  readonly #table: NftTable;
  readonly #tables: Tables;
  readonly #ports: ReadonlySet<StoredPort>;
  readonly #known = new Map<string, Known>();
  #handle: number | undefined;

  /** What the sets hold by now was carried over by an earlier run, or is left out. */
  constructor(table: NftTable, tables: Tables, ports: ReadonlySet<StoredPort>) {
    [this.#table, this.#tables, this.#ports] = [table, tables, ports];
    this.#handle = table.nftables.table(TABLE)?.handle;
    for (const [set] of RULES.sets)
      for (const element of readElements(table.nftables, set)) this.#known.set(idOf(set, element), element);
  }

  /** The next commit deletes the elements of what has gone. */
  *carryOver(): Generator<void> {
    // A table that was written anew counts from zero.
    const handle = this.#table.nftables.table(TABLE)?.handle;
    if (handle !== this.#handle) this.#known.clear();
    this.#handle = handle;
    for (const [set, by, field] of BY_BACKEND) {
      // Lower numbers are drop reasons.
      const elements = readElements(this.#table.nftables, set).filter(
        ({ values }) => Number(values[0]) >= FIRST_BACKEND_ID,
      );
      yield* this.#findBackends(set, by, elements);
      yield* each(elements, (element) => this.#carry(set, by, field, element));
    }
    for (const set of Object.values(STOPPED))
      yield* each(readElements(this.#table.nftables, set), (element) => this.#carryStops(set, element));
  }

  #carry(set: NftSet, by: "id" | "zone", field: Field, element: Counted): void {
    const { backend } = this.#knownOf(set, element);
    const { packets, bytes } = this.#takeIncrease(set, element);
    if (!backend || this.#tables.backends.get(backend.key)?.[by] !== element.values[0])
      this.#forget(set, element);
    if (!backend) return;
    const payload = bytes - packets * HEADER_BYTES[familyOf(backend.key.endpoint.addr)];
    for (const key of [wholePort(backend.key.service), backend])
      this.#add(key, field, field === "sent" || field === "received" ? payload : packets);
  }

  #carryStops(set: NftSet, element: Counted): void {
    const [dst, number, dport, reason] = element.values;
    const protocol = number === PROTOCOL_NUMBERS.udp ? "udp" : "sctp";
    const [service] = servicesAt(this.#tables, { dst, dport, protocol } as Tuple);
    const { packets } = this.#takeIncrease(set, element);
    if (service === undefined) this.#forget(set, element);
    else this.#add(wholePort(service), reason === DROP_REASONS.no_backend ? "noBackend" : "denied", packets);
  }

  /** No index leads from a number to its backend, so all are looked at when an element is new. */
  *#findBackends(set: NftSet, by: "id" | "zone", elements: readonly Counted[]): Generator<void> {
    const unknown = new Map(elements.map((element) => [element.values[0], this.#knownOf(set, element)]));
    for (const [number, { backend }] of unknown) if (backend) unknown.delete(number);
    for (const port of unknown.size > 0 ? this.#ports : []) {
      for (const [key, entry] of port.backendEntries()) {
        const known = unknown.get(entry[by]);
        if (known) known.backend = { key, id: entry.id };
      }
      yield;
    }
  }

  #knownOf(set: NftSet, element: Counted): Known {
    const known = this.#known.get(idOf(set, element)) ?? { packets: 0, bytes: 0 };
    this.#known.set(idOf(set, element), known);
    return known;
  }

  #takeIncrease(set: NftSet, element: Counted): Known {
    const [known, { packets, bytes }] = [this.#knownOf(set, element), element];
    const increase = { packets: packets - known.packets, bytes: bytes - known.bytes };
    Object.assign(known, { packets, bytes });
    return increase;
  }

  #forget(set: NftSet, element: Counted): void {
    this.#known.delete(idOf(set, element));
    this.#table.deleteIfPresent([set, ...element.values]);
  }

  #add({ key, id }: CountedBackend, field: Field, amount: number): void {
    if (amount <= 0) return;
    const { traffic, no_traffic } = this.#tables;
    const entry = (traffic.get(id + BY_TABLE) ?? no_traffic.get(0)) as TrafficEntry;
    traffic.set(id + BY_TABLE, { ...entry, backend: key, [field]: entry[field] + BigInt(amount) });
  }
}
