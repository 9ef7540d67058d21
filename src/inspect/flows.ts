import { now } from "../clock.ts";
import { reversed } from "../datapath/conntrack/entries.ts";
import type { FlowEntry, Tuple } from "../datapath/maps/layout.ts";
import { withPort } from "../model/address.ts";
import { askAboutFlows, type KernelFlowState } from "./ask.ts";
import { ownerNames } from "./ports.ts";
import type { State } from "./state.ts";
import { readTrackedFlows } from "./tracked-flows.ts";

export type FlowState = "opening" | "answered" | "established" | "half-closed" | "closed";

export interface Flow {
  readonly service: string | null;
  readonly serviceId: number;
  readonly protocol: string;
  readonly origin: string;
  readonly client: string;
  readonly frontend: string;
  /** The client as the backend sees it. On the legacy path a masquerade may follow. */
  readonly source: string;
  readonly backend: string;
  /** For a client whose address is kept, the entry node's address and port. They are the same on both nodes. */
  readonly via: string | null;
  readonly state: FlowState;
  /** Conntrack knows the age only with nf_conntrack_timestamp. Otherwise it is the idle time, the least that it can be. */
  readonly ageKnown: boolean;
  readonly ageSeconds: number;
  readonly idleSeconds: number;
}

const STATES: Readonly<Record<KernelFlowState, FlowState>> = {
  opening: "opening",
  answered: "answered",
  established: "established",
  half_closed: "half-closed",
  closed: "closed",
  // The flow has expired, and the kernel's sweep has not deleted it yet.
  gone: "closed",
};

function endsOf(
  key: Tuple,
  t: FlowEntry["translation"],
): Pick<Flow, "client" | "frontend" | "source" | "via"> {
  const [before, after] = [withPort(key.src, key.sport), withPort(t.to.src, t.to.sport)];
  if (t.kind === "noted") {
    const [client, frontend] = [withPort(t.to.src, t.clientPort), withPort(t.frontend, t.frontendPort)];
    return { client, frontend, source: after, via: before };
  }
  const [source, via] = t.sendsNotes ? [before, after] : [after, null];
  return { client: before, frontend: withPort(key.dst, key.dport), source, via };
}

/** Each flow once, a batch at a time. */
export function readFlows(state: State): Generator<Flow> {
  return state.packetPath === "legacy" ? readLegacyFlows(state) : readTrackedFlows(state);
}

function* readLegacyFlows(state: State): Generator<Flow> {
  const { tables } = state;
  const stateOf = askAboutFlows(state);
  const nameOf = ownerNames(tables);
  const secondsSince = (time: bigint): number => Math.max(0, Math.floor(Number(now() - time) / 1e9));
  for (const [key, { translation, started, seen }] of tables.flows.entries()) {
    if (translation.side !== "client") continue;
    const { to, service, origin } = translation;
    const reply = tables.flows.get(reversed(to));
    yield {
      service: nameOf(service),
      serviceId: service,
      protocol: key.protocol,
      origin,
      ...endsOf(key, translation),
      backend: withPort(to.dst, to.dport),
      state: STATES[stateOf(key)],
      ageKnown: true,
      ageSeconds: secondsSince(started),
      idleSeconds: secondsSince(reply && reply.seen > seen ? reply.seen : seen),
    };
  }
}
