/** Reads from the TCP handshakes that outside clients never finish which setting this node may need. */
import { isOnNode, servingBackend } from "../../datapath/conntrack/owners.ts";
import { withPort } from "../../model/address.ts";
import { type Conntrack, type CtEntry, TCP_STATES } from "../../native-conntrack.ts";
import type { State } from "../shared/state.ts";
import { serviceEntries } from "../shared/tracked-flows.ts";
import { type Hint, silentBackend } from "./hint.ts";

/** By then a client has sent its SYN again. */
const STUCK_MS = 1000;

/** Conntrack does not know by which device or router the client came. */
function lostReplies(service: number, client: string): Hint {
  return {
    service,
    cause: `Backends answer ${client}, but it never finishes a handshake.`,
    remedy:
      "If another router than the route's sent it, run the agent with --reply-path=sender. If it came in by a NIC that works only one way, use --reply-path=route.",
  };
}

function seesClient({ tables }: State, service: number, { original, reply }: CtEntry): boolean {
  const backend = servingBackend(tables, [service], { addr: reply.src, port: reply.sport });
  return backend?.entry.onThisNode === true && reply.dst === original.src && !isOnNode(tables, reply.src);
}

/** One unfinished handshake for each Service or backend with which no outside client has finished one. */
function suspects(state: State, conntrack: Conntrack): { entry: CtEntry; hint: Hint }[] {
  const unfinished = new Map<string, { entry: CtEntry; hint: Hint }>();
  const working = new Set<string>();
  for (const { service, origin, entry } of serviceEntries(state, conntrack, { protocol: "tcp" })) {
    const [client, backend] = [entry.original.src, withPort(entry.reply.src, entry.reply.sport)];
    if (origin !== "outside") continue;
    const phase = TCP_STATES[entry.state];
    if (phase === "syn_recv") unfinished.set(`${service}`, { entry, hint: lostReplies(service, client) });
    else if (phase === "syn_sent" && seesClient(state, service, entry))
      unfinished.set(`${service} ${backend}`, { entry, hint: silentBackend(service, backend, client) });
    else if (phase !== "syn_sent" && phase !== "close")
      working.add(`${service}`).add(`${service} ${backend}`);
  }
  return [...unfinished].flatMap(([suspect, handshake]) => (working.has(suspect) ? [] : handshake));
}

/** Conntrack need not know an entry's age, so this takes a second if any handshake is under way. */
export function stuckFlows(state: State): Hint[] {
  const conntrack = state.native.openConntrack();
  try {
    const handshakes = suspects(state, conntrack);
    if (handshakes.length > 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, STUCK_MS);
    return handshakes
      .filter(({ entry }) => conntrack.find(entry.original)?.state === entry.state)
      .map(({ hint }) => hint);
  } finally {
    conntrack.close();
  }
}
