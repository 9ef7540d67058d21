import { now } from "../clock.ts";
import type { FlowEntry, Tuple } from "../datapath/maps/layout.ts";
import { withPort } from "../model/address.ts";
import { askAboutFlows, type KernelFlowState } from "./ask.ts";
import { ownerNames } from "./ports.ts";
import type { State } from "./state.ts";

export type FlowState = "opening" | "answered" | "established" | "half-closed" | "closed";

export interface Flow {
  readonly service: string | null;
  readonly serviceId: number;
  readonly protocol: string;
  readonly origin: string;
  readonly client: string;
  readonly frontend: string;
  /** The client as the backend sees it, unless a masquerade follows. */
  readonly source: string;
  readonly backend: string;
  /** For a client whose address is kept, the entry node's address and port. They are the same on both nodes. */
  readonly via: string | null;
  readonly state: FlowState;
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

export function reversed(tuple: Tuple): Tuple {
  return { ...tuple, src: tuple.dst, dst: tuple.src, sport: tuple.dport, dport: tuple.sport };
}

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

/** Each flow once, a batch of the map at a time. */
export function* readFlows(state: State): Generator<Flow> {
  const { tables } = state;
  if (state.packetPath !== "legacy") return;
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
      ageSeconds: secondsSince(started),
      idleSeconds: secondsSince(reply && reply.seen > seen ? reply.seen : seen),
    };
  }
}
