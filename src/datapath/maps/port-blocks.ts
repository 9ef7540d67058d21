import { isDeepStrictEqual } from "node:util";
import {
  type Frontend,
  type FrontendKey,
  frontendId,
  type PortSpan,
  TRANSPORTS,
  type Transport,
} from "../../plan/plan.ts";
import { blocksOf, merged, overlap, showSpan } from "../../plan/port-spans.ts";
import { each } from "../../time-slices.ts";
import { audit } from "./audit.ts";
import type { FrontendEntry, Layout, PortBlockKey } from "./layout.ts";
import type { Tables } from "./tables.ts";

type Entry = Layout["port_ranges"];
type Spans = Record<Transport, PortSpan>;

/** The port ranges of one address and protocol that lead to one service id. */
export type RangeFrontend = Frontend & FrontendEntry & { readonly spans: readonly PortSpan[] };

/** The address and the protocol come before the port. */
const KEY_BITS = 128 + 8 + 16;
const NO_PORTS: PortSpan = { first: 0, last: 0 };
const NO_SPANS: Spans = { tcp: NO_PORTS, udp: NO_PORTS, sctp: NO_PORTS };

function keyOf({ addr, protocol }: PortBlockKey): FrontendKey {
  return { addr, port: 0, protocol, match: "port_range" };
}

function entriesOf(ranges: RangeFrontend): Entry[] {
  const { addr, protocol, service, kind, inside, outside, hasSourceRanges, hasExternalRanges } = ranges;
  const frontend = { service, kind, inside, outside, hasSourceRanges, hasExternalRanges };
  return ranges.spans.flatMap(blocksOf).map((ports): Entry => {
    const prefixLength = KEY_BITS - Math.log2(ports.last - ports.first + 1);
    return [
      { prefixLength, addr, protocol, portBytes: [ports.first >> 8, ports.first & 0xff] },
      { frontend, ports },
    ];
  });
}

/** Joins the entries of fl_port_ranges to the ranges that they were made of. */
export function rangesIn(entries: Iterable<Entry>): RangeFrontend[] {
  const found = new Map<string, RangeFrontend & { spans: PortSpan[] }>();
  for (const [key, { frontend, ports }] of entries) {
    // After a failed write, blocks of one Service may differ in their policies too.
    const { service, kind, inside, outside, hasSourceRanges, hasExternalRanges } = frontend;
    const id = [
      frontendId(keyOf(key)),
      service,
      kind,
      inside,
      outside,
      hasSourceRanges,
      hasExternalRanges,
    ].join();
    if (!found.get(id)?.spans.push(ports)) found.set(id, { ...keyOf(key), ...frontend, spans: [ports] });
  }
  return Array.from(found.values(), (ranges) => ({ ...ranges, spans: merged(ranges.spans) }));
}

function widened(span: PortSpan, { first, last }: PortSpan): PortSpan {
  return { first: Math.min(span.first || first, first), last: Math.max(span.last, last) };
}

/**
 * Keeps fl_port_ranges, and fl_port_spans by which the programs skip it. New blocks are added before the old ones go. A port
 * is in at most one of each, so it always has its old frontend or its new one.
 */
export class PortBlocks {
  readonly #tables: Tables;
  /** By `frontendId`, and then by their ports. */
  readonly #stored = new Map<string, Map<string, Entry>>();
  #spans = NO_SPANS;
  #mayNarrow = true;

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  *adopt(): Generator<void, RangeFrontend[]> {
    for (const [, spans] of this.#tables.port_spans.track()) this.#spans = spans;
    yield* each(this.#tables.port_ranges.track(), (entry) => this.#remember(entry));
    return rangesIn(this.#entries());
  }

  *audit(): Generator<void, number> {
    const { port_spans, port_ranges } = this.#tables;
    return (yield* audit(port_spans, this.#spanEntries())) + (yield* audit(port_ranges, this.#entries()));
  }

  get ids(): Iterable<string> {
    return this.#stored.keys();
  }

  has(id: string): boolean {
    return this.#stored.has(id);
  }

  under(id: string): RangeFrontend[] {
    return rangesIn(this.#stored.get(id)?.values() ?? []);
  }

  /** Removes all else under the id, except the blocks that have a port which is `kept`. */
  *set(id: string, wanted: readonly RangeFrontend[], kept: readonly PortSpan[]): Generator<void> {
    const written = new Set<string>();
    for (const ranges of wanted) {
      for (const entry of entriesOf(ranges)) {
        const name = showSpan(entry[1].ports);
        written.add(name);
        if (!isDeepStrictEqual(this.#stored.get(id)?.get(name), entry)) yield this.#write(entry);
      }
      yield;
    }
    for (const [name, entry] of this.#stored.get(id) ?? [])
      if (!written.has(name) && !kept.some((span) => overlap(span, entry[1].ports)))
        yield this.#delete(entry);
  }

  /** Ends a round of changes. */
  settle(): void {
    if (!this.#mayNarrow) return;
    const spans = { ...NO_SPANS };
    for (const [{ protocol }, { ports }] of this.#entries())
      if (TRANSPORTS.includes(protocol)) spans[protocol] = widened(spans[protocol], ports);
    this.#setSpans(spans);
    this.#mayNarrow = false;
  }

  *#spanEntries(): Generator<Layout["port_spans"]> {
    yield [0, this.#spans];
  }

  *#entries(): Generator<Entry> {
    for (const blocks of this.#stored.values()) yield* blocks.values();
  }

  #setSpans(spans: Spans): void {
    if (!isDeepStrictEqual(spans, this.#spans)) this.#tables.port_spans.set(0, spans);
    this.#spans = spans;
  }

  #write(entry: Entry): void {
    const [{ protocol }, { ports }] = entry;
    this.#setSpans({ ...this.#spans, [protocol]: widened(this.#spans[protocol], ports) });
    this.#tables.port_ranges.set(...entry);
    this.#remember(entry);
  }

  #remember(entry: Entry): void {
    const [key, { ports }] = [keyOf(entry[0]), entry[1]];
    const blocks = this.#stored.get(frontendId(key)) ?? new Map<string, Entry>();
    this.#stored.set(frontendId(key), blocks.set(showSpan(ports), entry));
  }

  #delete(entry: Entry): void {
    const [key, { ports }] = [keyOf(entry[0]), entry[1]];
    const blocks = this.#stored.get(frontendId(key));
    this.#tables.port_ranges.delete(entry[0]);
    blocks?.delete(showSpan(ports));
    if (blocks?.size === 0) this.#stored.delete(frontendId(key));
    this.#mayNarrow = true;
  }
}
