/** Has the programs follow the TCP connections that were open before counting began. */
import { entriesWith } from "../../datapath/conntrack/entries.ts";
import { isOnNode, servicesAt, servingBackend } from "../../datapath/conntrack/owners.ts";
import type { FrontendEntry, Tuple } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import type { Native } from "../../native.ts";
import { CT_FLAGS, type CtEntry, TCP_STATES } from "../../native-conntrack.ts";
import { each } from "../../time-slices.ts";
import {
  type Attempt,
  type CountedBackend,
  type FollowedFlow,
  type FollowedSocket,
  wholePort,
} from "./maps.ts";

/** OUTCOME_CONNECTED */
const CONNECTED = 1;
/** In fl_conns, above the keys that the programs use. */
const FIRST_KEY = 0x8000_0000;
const NO_FRONTEND: FrontendEntry = {
  service: 0,
  kind: "cluster_ip",
  inside: "cluster",
  outside: "cluster",
  hasSourceRanges: false,
  hasExternalRanges: false,
};

function connected(dialled: Tuple, backend: CountedBackend): Attempt {
  return { dialled, backend, started: 0n, outcome: CONNECTED, kind: "flow", origin: "outside" };
}

/** A socket that connect() has resolved looks like any other connection to a backend, so the next sweep asks it. */
function socketOf({ original }: CtEntry): FollowedSocket {
  const attempt = connected(original, { ...wholePort(0), id: 0 });
  return { attempt, sent: 0n, received: 0n, frontend: NO_FRONTEND, netns: 0, sighting: "conntrack" };
}

const endsOf = ({ src, sport }: Tuple, backend: string): string => `${src} ${sport} ${backend}`;

function followFlow(tables: Tables, { original, reply }: CtEntry): void {
  const found = servingBackend(tables, servicesAt(tables, original), {
    addr: reply.src,
    port: reply.sport,
  });
  // The node's own requests pass no hook.
  if (!found || isOnNode(tables, original.src) || tables.followed.get(original)) return;
  const flow: FollowedFlow = {
    attempt: connected(original, { key: found.key, id: found.entry.id }),
    other: reply,
    seen: 0n,
    sent: 0n,
    received: 0n,
    sequence: 0,
    countedUntil: 0,
    phase: "open",
    fromBackend: false,
    byAcks: false,
  };
  tables.followed.set(original, flow);
  tables.followed.set(reply, { ...flow, other: original, fromBackend: true });
}

export function* followOpenFlows(
  native: Native,
  tables: Tables,
  ports: Iterable<StoredPort>,
): Generator<void> {
  const backends = new Set<string>();
  for (const port of ports) yield* each(port.backends.values(), ({ addr }) => backends.add(addr));
  const sockets = new Map<string, CtEntry>();
  const conntrack = native.openConntrack();
  try {
    for (const entry of entriesWith(conntrack, { protocol: "tcp", status: CT_FLAGS.assured })) {
      if (TCP_STATES[entry.state] !== "established") continue;
      if (entry.status & CT_FLAGS.dnat) followFlow(tables, entry);
      else if (backends.has(entry.original.dst))
        sockets.set(endsOf(entry.original, entry.original.dst), entry);
      yield;
    }
    // The programs follow those that have connected since counting began.
    yield* each(tables.conns.entries(), ([, { attempt }]) =>
      sockets.delete(endsOf(attempt.dialled, attempt.backend.key.endpoint.addr)),
    );
    let key = FIRST_KEY;
    yield* each(sockets.values(), (entry) => tables.conns.set(key++, socketOf(entry)));
  } catch (error) {
    if (!(error instanceof WriteError && error.full)) throw error;
  } finally {
    conntrack.close();
  }
}
