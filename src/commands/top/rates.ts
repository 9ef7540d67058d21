/** From the totals of several nodes over time to one table of rates. */
import { type Counts, combined, FAILURES, NO_COUNTS } from "../../features/traffic/counts.ts";

/** Of a whole Service if it has no backend. Several rows may have the same names. */
export interface Total {
  readonly service: string;
  readonly backend: string | null;
  /** The backend's. */
  readonly node: string | null;
  /** A backend's part of the new connections to one port on one node. Rows that are merged have the sum. */
  readonly share?: number;
  readonly counts: Counts;
}

export interface Totals {
  /** On the node's monotonic clock. */
  readonly seconds: number;
  readonly rows: readonly Total[];
}

export interface Rate extends Omit<Total, "counts" | "share"> {
  /** A backend's present part of the new connections, from 0 to 1, as the mean of all ports and nodes. */
  readonly share: number | null;
  readonly pod: string | null;
  readonly connectionsPerSecond: number;
  readonly failuresPerSecond: Record<(typeof FAILURES)[number], number>;
  /** The mean, or null if no handshake was timed. */
  readonly handshakeSeconds: number | null;
  readonly sentBytesPerSecond: number;
  readonly receivedBytesPerSecond: number;
}

/** Adds up the rows that have the same key. */
function merged(rows: readonly Total[], keyOf: (row: Total) => string): Map<string, Total> {
  const all = new Map<string, Total>();
  for (const row of rows) {
    const first = all.get(keyOf(row));
    const share = (first?.share ?? 0) + (row.share ?? 0);
    all.set(keyOf(row), first ? { ...first, share, counts: combined(first.counts, row.counts) } : row);
  }
  return all;
}

/** A count that has fallen has begun again, or has lost a port. */
export function perSecond(first: Totals, last: Totals): Total[] {
  const keyOf = ({ service, backend }: Total): string => `${service} ${backend}`;
  const [before, seconds] = [merged(first.rows, keyOf), last.seconds - first.seconds];
  return Array.from(merged(last.rows, keyOf), ([key, row]) => ({
    ...row,
    counts: combined(
      row.counts,
      before.get(key)?.counts ?? NO_COUNTS,
      (a, b) => Math.max(0, a - b) / seconds,
    ),
  }));
}

export function failuresOf({ failuresPerSecond }: Rate): number {
  return FAILURES.reduce((sum, reason) => sum + failuresPerSecond[reason], 0);
}

/** One row for each Service or pod, over all nodes. A Service comes before its backends, and then what fails most. */
export function ratesOf(rows: readonly Total[], podAt: (backend: string) => string | null): Rate[] {
  const podOf = ({ backend }: Total): string | null => (backend === null ? null : podAt(backend));
  const allShares = rows.reduce((sum, { share = 0 }) => sum + share, 0);
  const rates = Array.from(
    merged(rows, (row) => `${row.service} ${podOf(row) ?? row.backend}`).values(),
    (row): Rate => {
      const { counts, share = 0, ...names } = row;
      const { connections, sent, received, handshakes, handshakeSeconds, ...failuresPerSecond } = counts;
      return {
        ...names,
        pod: podOf(row),
        share: row.backend === null ? null : share / (allShares || 1),
        connectionsPerSecond: connections,
        failuresPerSecond,
        handshakeSeconds: handshakes > 0 ? handshakeSeconds / handshakes : null,
        sentBytesPerSecond: sent,
        receivedBytesPerSecond: received,
      };
    },
  );
  return rates.sort(
    (a, b) =>
      Number(a.backend !== null) - Number(b.backend !== null) ||
      failuresOf(b) - failuresOf(a) ||
      b.connectionsPerSecond - a.connectionsPerSecond ||
      `${a.service} ${a.pod ?? a.backend}`.localeCompare(`${b.service} ${b.pod ?? b.backend}`),
  );
}
