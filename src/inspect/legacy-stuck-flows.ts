/** stuck-flows.ts for the legacy path's flow table. */
import { now, SECOND } from "../clock.ts";
import { reversed } from "../datapath/conntrack/entries.ts";
import type { FlowEntry, Tuple } from "../datapath/maps/layout.ts";
import { withPort } from "../model/address.ts";
import { type Hint, silentBackend } from "./hint.ts";
import type { State } from "./state.ts";

/** By then a client has sent its SYN again. */
const STUCK_NS = SECOND;
const PAST_HANDSHAKE: readonly FlowEntry["phase"][] = ["open", "finished"];

function lostReplies(
  { native, tables }: State,
  key: Tuple,
  { service, ifindex }: FlowEntry["translation"],
): Hint | undefined {
  const elsewhere = native.findRoute(key.src)?.index !== ifindex;
  const way = elsewhere ? "route" : "sender";
  if (tables.settings.get(0)?.replyPath === way) return undefined;
  const device = native.links(ifindex)[0]?.name ?? `device ${ifindex}`;
  return {
    service,
    cause: `Backends answer ${key.src}, which came in by ${device}, but it never finishes a handshake.`,
    remedy: elsewhere
      ? `If ${device} works only one way, run the agent with --reply-path=route.`
      : `If another router than the route's sent it, run the agent with --reply-path=sender.`,
  };
}

function isOutsideClient(key: Tuple, { side, kind, origin }: FlowEntry["translation"]): boolean {
  return key.protocol === "tcp" && side === "client" && kind === "service" && origin === "outside";
}

/** An entry that has remembered its next hop has lost its sender, but the other entry has not. */
function senderOf({ tables }: State, t: FlowEntry["translation"]): string {
  const { replyMacs } = (t.nextHopFits > 0 && tables.flows.get(reversed(t.to))?.translation) || t;
  return `${t.ifindex} ${replyMacs.slice(0, 6)}`;
}

/** At most one hint for each Service and sender or backend, and none if some connection by that one has worked. */
export function legacyStuckFlows(state: State): Hint[] {
  const { flows, addresses } = state.tables;
  const time = now();
  const stuck = new Map<string, Map<number, () => Hint | undefined>>();
  const working = new Set<string>();
  const note = (suspect: string, service: number, hint: () => Hint | undefined): unknown =>
    stuck.set(suspect, (stuck.get(suspect) ?? new Map()).set(service, hint));

  for (const [key, { translation: t, phase, started }] of flows.entries()) {
    if (!isOutsideClient(key, t)) continue;
    const [sender, backend] = [senderOf(state, t), withPort(t.to.dst, t.to.dport)];
    if (PAST_HANDSHAKE.includes(phase)) working.add(sender).add(backend);
    if (phase !== "opening" || time - started < STUCK_NS) continue;
    const answer = flows.get(reversed(t.to))?.phase;
    const seesClient = t.backendOnThisNode && !t.masquerade && !addresses.get(t.to.dst);
    if (answer === "opening" || answer === "open") note(sender, t.service, () => lostReplies(state, key, t));
    else if (answer === "silent" && seesClient)
      note(backend, t.service, () => silentBackend(t.service, backend, key.src));
  }
  return [...stuck]
    .filter(([suspect]) => !working.has(suspect))
    .flatMap(([, hints]) => [...hints.values()].flatMap((hint) => hint() ?? []));
}
