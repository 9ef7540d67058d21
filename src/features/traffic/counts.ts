/** Reads fl_traffic. */
import { rawEntries } from "../../datapath/maps/table.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { each } from "../../time-slices.ts";
import { BY_TABLE, type TrafficEntry, WHOLE_PORT } from "./maps.ts";

export const FAILURES = ["refused", "timeout", "no_backend", "denied"] as const;

export type Counts = Record<
  (typeof FAILURES)[number] | "connections" | "sent" | "received" | "handshakes" | "handshakeSeconds",
  number
>;

export const NO_COUNTS: Readonly<Counts> = {
  connections: 0,
  refused: 0,
  timeout: 0,
  no_backend: 0,
  denied: 0,
  sent: 0,
  received: 0,
  handshakes: 0,
  handshakeSeconds: 0,
};

/** Each field of `a`, with that of `b`. */
export function combined(
  a: Counts,
  b: Counts,
  combine: (a: number, b: number) => number = (x, y) => x + y,
): Counts {
  const fields = Object.keys(NO_COUNTS) as (keyof Counts)[];
  return Object.fromEntries(fields.map((field) => [field, combine(a[field], b[field])])) as Counts;
}

function countsOf(entry: TrafficEntry): Counts {
  return {
    connections: Number(entry.connections),
    refused: Number(entry.refused),
    timeout: Number(entry.timeout),
    no_backend: Number(entry.noBackend),
    denied: Number(entry.denied),
    sent: Number(entry.sent),
    received: Number(entry.received),
    handshakes: Number(entry.handshakes.reduce((sum, count) => sum + count)),
    handshakeSeconds: Number(entry.handshakeTime) / 1e9,
  };
}

/** What the programs and the table have counted under a backend's id, or that of `wholePort`. */
export function readCounts({ traffic }: Tables, id: number): Counts {
  const entries = [id, id + BY_TABLE].flatMap((key) => traffic.get(key) ?? []);
  return entries.map(countsOf).reduce((a, b) => combined(a, b), NO_COUNTS);
}

/** The service ids of the ports that have had traffic. */
export function* portsWithTraffic({ traffic }: Tables): Generator<void, Set<number>> {
  const ids = new Set<number>();
  yield* each(
    rawEntries(traffic.map),
    ([key]) => key.readUInt32LE() >= WHOLE_PORT && ids.add(key.readUInt32LE() % BY_TABLE),
  );
  return ids;
}
