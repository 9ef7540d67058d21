/** The ways to dial a Service: each frontend from each origin. */
import { nodeAddress } from "../../lab/addresses.ts";
import type { Family, Protocol } from "../../lab/family.ts";
import { backendHosts, type State } from "./states.ts";
import { hasClusterIP, type Kind, kindsOf, type Subject } from "./subject.ts";

/** pod-a and pod-b are backends too, so they also dial themselves. */
export const origins = ["pod-a", "pod-b", "node-a", "node-b", "outside"] as const;
export type Origin = (typeof origins)[number];
export type NodeName = "node-a" | "node-b";

export interface Dial {
  readonly origin: Origin;
  readonly protocol: Protocol;
  readonly address: string;
  readonly port: number;
}

export interface Path {
  readonly state: State;
  readonly kind: Kind;
  readonly dial: Dial;
  /** The node that picks the backend. */
  readonly via: NodeName;
  readonly localhost: boolean;
  /** Why a ClusterIP and port are no frontend. */
  readonly lacks: "an address" | "a port" | "this proxy" | undefined;
  /**
   * Where kube-proxy shows who may answer. Mostly that is `dial`, but it serves nothing on
   * localhost, and with affinity it shows only one backend.
   */
  readonly reference: Dial;
}

export interface Case {
  readonly state: State;
  readonly previous: State | undefined;
  readonly subject: Subject;
  /** The same Service without affinity. It is `subject` if that has none. */
  readonly plain: Subject;
  /** A port of the address that is set aside for its ClusterIP. The Service may have neither. */
  readonly drawn: { readonly family: Family; readonly port: 53 | 80; readonly protocol: Protocol };
}

/** The router sends Service addresses to node-a. */
export function nodeOf(origin: Origin): NodeName {
  return origin === "outside" ? "node-a" : backendHosts[origin].node;
}

/** SCTP ports are declared, and dialled only in the guest. */
function frontendsOf(state: State) {
  return state.families.flatMap((family) =>
    state.ports.flatMap(({ port, protocol }) =>
      protocol === "SCTP" ? [] : kindsOf(state).map((kind) => ({ family, port, protocol, kind })),
    ),
  );
}

function lackOf(
  state: State,
  { family, port, protocol, kind }: ReturnType<typeof frontendsOf>[number],
): Path["lacks"] {
  if (kind !== "ClusterIP") return undefined;
  if (!hasClusterIP(state) || !state.families.includes(family)) return "an address";
  if (state.skipLabel) return "this proxy";
  return state.ports.some((each) => each.port === port && each.protocol === protocol) ? undefined : "a port";
}

function routesTo(kind: Kind, origin: Origin): { via: NodeName; localhost: boolean }[] {
  const via = nodeOf(origin);
  if (kind !== "NodePort") return [{ via, localhost: false }];
  return [
    { via: "node-a", localhost: false },
    { via: "node-b", localhost: false },
    ...(origin === via ? [{ via, localhost: true }] : []),
  ];
}

function target(subject: Subject, kind: Kind, family: Family, port: 53 | 80, via: NodeName) {
  return kind === "NodePort"
    ? { address: nodeAddress(via === "node-a" ? 1 : 2)[family.name], port: subject.nodePort(port) }
    : { address: subject.addresses[kind][family.name], port };
}

/** The frontends of the previous state are dialled too, since they must be gone. So is one drawn at random. */
export function pathsOf({ state, previous, subject, plain, drawn }: Case): Path[] {
  const all = [
    ...frontendsOf(state),
    ...(previous ? frontendsOf(previous) : []),
    { ...drawn, kind: "ClusterIP" as Kind },
  ];
  const frontends = new Map(all.map((frontend) => [JSON.stringify(frontend), frontend]));
  return [...frontends.values()].flatMap((frontend) => {
    const { family, port, protocol, kind } = frontend;
    const lacks = lackOf(state, frontend);
    return origins.flatMap((origin) =>
      routesTo(kind, origin).map(({ via, localhost }) => {
        const direct = { origin, protocol, ...target(subject, kind, family, port, via) };
        const dial = localhost ? { ...direct, address: family.loopback } : direct;
        const reference =
          plain === subject ? direct : { ...direct, ...target(plain, kind, family, port, via) };
        return { state, kind, dial, via, localhost, lacks, reference };
      }),
    );
  });
}
