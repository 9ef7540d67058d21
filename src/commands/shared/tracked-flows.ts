/** The flows that conntrack carries from a frontend to a backend. */
import { readFileSync } from "node:fs";
import { dnatEntries } from "../../datapath/conntrack/entries.ts";
import { isOnNode, servicesAt, servingBackend } from "../../datapath/conntrack/owners.ts";
import { ifReadable } from "../../host/processes.ts";
import { CONNTRACK } from "../../host/sysctls.ts";
import { withPort } from "../../model/address.ts";
import {
  type Conntrack,
  CT_FLAGS,
  type CtEntry,
  type CtFilter,
  type CtTuple,
  TCP_STATES,
} from "../../native-conntrack.ts";
import { askAboutConnections } from "./ask.ts";
import type { Flow, FlowState } from "./flows.ts";
import { keepTables, restoredFlows } from "./kept-flows.ts";
import { ownerNames } from "./ports.ts";
import type { State } from "./state.ts";

/** The kernel's SCTP_CONNTRACK_* states, each at its number. */
const SCTP_STATES = [
  "none",
  "closed",
  "cookie_wait",
  "cookie_echoed",
  "established",
  "shutdown_sent",
  "shutdown_recd",
  "shutdown_ack_sent",
  "heartbeat_sent",
] as const;

/** Any other state of TCP or SCTP is part of a handshake. */
const STATES: Readonly<Record<string, FlowState>> = {
  established: "established",
  fin_wait: "half-closed",
  close_wait: "half-closed",
  shutdown_sent: "half-closed",
  shutdown_recd: "half-closed",
  last_ack: "closed",
  time_wait: "closed",
  close: "closed",
  closed: "closed",
  shutdown_ack_sent: "closed",
};

/** The entry's state, and the setting from which its timeout counts down. */
function progressOf({ original: { protocol }, status, state }: CtEntry): [FlowState, setting: string] {
  if (protocol === "udp") {
    if (status & CT_FLAGS.assured) return ["established", "udp_timeout_stream"];
    return [status & CT_FLAGS.seenReply ? "answered" : "opening", "udp_timeout"];
  }
  const name = (protocol === "tcp" ? TCP_STATES : SCTP_STATES)[state] ?? "none";
  return [STATES[name] ?? "opening", `${protocol}_timeout_${name}`];
}

function originOf({ tables, native }: State, client: string): "node" | "pod" | "outside" {
  if (isOnNode(tables, client)) return "node";
  if (tables.pod_cidrs.get({ prefixLength: 128, addr: client })) return "pod";
  if (!tables.pod_cidrs.entries().next().done) return "outside";
  return tables.devices.get(native.findRoute(client)?.index ?? 0)?.clientsArePods ? "pod" : "outside";
}

/** Many flows share a client or a frontend. Memory must not grow with the table, so this forgets now and then. */
function cached<T>(): (key: string, find: () => T) => T {
  const known = new Map<string, T>();
  return (key, find) => {
    const value = known.get(key) ?? find();
    if (known.size > 4096) known.clear();
    known.set(key, value);
    return value;
  };
}

/** Each entry of a frontend that is in the maps. Nothing tells the others from another program's. */
export function* serviceEntries(
  state: State,
  conntrack: Conntrack,
  filter: Pick<CtFilter, "protocol"> = {},
): Generator<{ service: number; origin: string; entry: CtEntry }> {
  const { tables } = state;
  const [frontends, origins] = [cached<number[]>(), cached<string>()];
  for (const entry of dnatEntries(conntrack, filter)) {
    const { src: addr, sport: port } = entry.reply;
    // Port 0 is how the table refuses the node's own datagram.
    if (port === 0) continue;
    const { protocol, src, dst, dport } = entry.original;
    const services = frontends(`${protocol} ${dst} ${dport}`, () => servicesAt(tables, entry.original));
    const owner = services.length > 1 ? servingBackend(tables, services, { addr, port }) : undefined;
    const service = owner?.key.service ?? services[0];
    if (service !== undefined) yield { service, origin: origins(src, () => originOf(state, src)), entry };
  }
}

type Ends = Pick<Flow, "client" | "frontend" | "source" | "via">;

const sourceOf = ({ src, sport }: CtTuple): string => withPort(src, sport);
const destinationOf = ({ dst, dport }: CtTuple): string => withPort(dst, dport);

function* flowEntries(
  state: State,
  conntrack: Conntrack,
): Generator<{ service: number; origin: string; entry: CtEntry; ends: Ends }> {
  const [ask, noted] = [keepTables(state) && askAboutConnections(state), cached<boolean>()];
  for (const { service, origin, entry } of serviceEntries(state, conntrack)) {
    const { original, reply } = entry;
    const [client, frontend, seen] = [sourceOf(original), destinationOf(original), destinationOf(reply)];
    const question = {
      client: original.src,
      frontend: { addr: original.dst, port: original.dport },
      protocol: original.protocol,
      origin: "outside",
      skip: 0,
    } as const;
    const kept =
      ask &&
      origin === "outside" &&
      noted(`${service} ${frontend} ${sourceOf(reply)}`, () =>
        // A backend of port ranges has no port.
        [reply.sport, 0].some((port) => ask({ ...question, backend: { addr: reply.src, port } }).byNote),
      );
    const ends = { client, frontend, source: kept ? client : seen, via: kept ? seen : null };
    yield { service, origin, entry, ends };
  }
  for (const { service, dialled, entry } of restoredFlows(state, conntrack)) {
    const [source, via] = [destinationOf(entry.reply), sourceOf(entry.original)];
    const ends = { client: sourceOf(dialled), frontend: destinationOf(dialled), source, via };
    yield { service, origin: "outside", entry, ends };
  }
}

export function* readTrackedFlows(state: State): Generator<Flow> {
  const nameOf = ownerNames(state.tables);
  const timeouts = new Map<string, number>();
  const conntrack = state.native.openConntrack();
  try {
    for (const { service, origin, entry, ends } of flowEntries(state, conntrack)) {
      const { original, reply, seconds, startedMs } = entry;
      const [flowState, setting] = progressOf(entry);
      if (!timeouts.has(setting))
        timeouts.set(setting, Number(ifReadable(() => readFileSync(CONNTRACK + setting, "utf8")) ?? 0));
      // The kernel rounds the time that is left down.
      const idleSeconds = Math.max(0, (timeouts.get(setting) ?? 0) - seconds - 1);
      yield {
        service: nameOf(service),
        serviceId: service,
        protocol: original.protocol,
        origin,
        ...ends,
        backend: sourceOf(reply),
        state: flowState,
        ageKnown: startedMs > 0,
        ageSeconds: startedMs ? Math.max(0, Math.floor((Date.now() - startedMs) / 1000)) : idleSeconds,
        idleSeconds,
      };
    }
  } finally {
    conntrack.close();
  }
}
