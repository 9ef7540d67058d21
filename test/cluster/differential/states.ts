/** Seeded random states of a Service and its slices, and edits from one state to the next. */
import { createHash } from "node:crypto";
import type { V1EndpointConditions, V1EndpointHints } from "@kubernetes/client-node";
import { inPodRange, nodeAddress, onOutsideLink, podRange } from "../../lab/addresses.ts";
import { type Family, families, ipv4, ipv6 } from "../../lab/family.ts";

export class Random {
  #draws = 0;

  constructor(private readonly seed: number) {}

  #next(): number {
    return (
      createHash("sha256")
        .update(`${this.seed} ${this.#draws++}`)
        .digest()
        .readUInt32BE() /
      2 ** 32
    );
  }

  chance(probability: number): boolean {
    return this.#next() < probability;
  }

  pick<const T>(choices: readonly T[]): T {
    return choices[Math.floor(this.#next() * choices.length)] as T;
  }

  /** As many as `count`, in random order. */
  some<T>(choices: readonly T[], count: number): T[] {
    const drawn = choices.map((choice) => ({ choice, order: this.#next() }));
    return drawn
      .sort((a, b) => a.order - b.order)
      .slice(0, count)
      .map(({ choice }) => choice);
  }
}

/** Every lab has these. The nodes stand for host-network pods. */
export const backendHosts = {
  "pod-a": { node: "node-a", addresses: inPodRange(1, 2) },
  client: { node: "node-a", addresses: inPodRange(1, 3) },
  "pod-b": { node: "node-b", addresses: inPodRange(2, 2) },
  "pod-b2": { node: "node-b", addresses: inPodRange(2, 3) },
  "node-a": { node: "node-a", addresses: nodeAddress(1) },
  "node-b": { node: "node-b", addresses: nodeAddress(2) },
} as const;
export type BackendName = keyof typeof backendHosts;
const backendNames = Object.keys(backendHosts) as BackendName[];

export const TARGET_PORTS = [8080, 8081];
export const PORTS = [
  { name: "web", port: 80, protocol: "TCP" },
  { name: "quic", port: 80, protocol: "UDP" },
  { name: "dns-tcp", port: 53, protocol: "TCP" },
  { name: "dns", port: 53, protocol: "UDP" },
] as const;
const SCTP_PORT = { name: "signal", port: 80, protocol: "SCTP" } as const;
const SKIP_LABELS = ["service.kubernetes.io/service-proxy-name", "service.kubernetes.io/headless"];

const RANGES = [
  ...families.flatMap(({ name, bits }) => [
    `${onOutsideLink(2)[name]}/${bits}`,
    `${nodeAddress(1)[name]}/${bits}`,
    ` ${podRange[name]} `,
    `${inPodRange(2, 2)[name]}/${bits}`,
  ]),
  "192.168.10.0/24",
  "192.0.2.0/24",
  "2001:db8:ffff::/48",
  "0.0.0.0/0",
  "::/0",
];

export interface Endpoint {
  readonly host: BackendName;
  readonly conditions: V1EndpointConditions;
  readonly hints: V1EndpointHints;
  readonly hasNodeName: boolean;
  readonly secondAddress: BackendName | undefined;
  /** Which of a family's two slices hold it. Copies are alike, as kube-proxy picks one by chance. */
  readonly slices: readonly number[];
}

function conditions(random: Random, healthy: number): V1EndpointConditions {
  if (random.chance(healthy)) return random.pick([{}, { ready: true, serving: true, terminating: false }]);
  if (random.chance(0.45)) return { ready: false, serving: true, terminating: true };
  const any = () => random.pick([true, false, false, undefined]);
  return { ready: any(), serving: any(), terminating: any() };
}

function endpoints(random: Random): Endpoint[] {
  const healthy = random.pick([0, 0.5, 0.5, 0.9]);
  const hinter = (prefix: string, share: number) => () =>
    random.chance(share)
      ? random.some(["a", "b", "c"], random.pick([1, 1, 2])).map((end) => ({ name: `${prefix}-${end}` }))
      : undefined;
  const forZones = hinter("zone", random.pick([0, 0, 0.7, 1]));
  const forNodes = hinter("node", random.pick([0, 0, 0, 0.7, 1]));
  return random.some(backendNames, random.pick([0, 1, 1, 2, 2, 3, 3, 4, 4])).map((host) => ({
    host,
    conditions: conditions(random, healthy),
    hints: { forZones: forZones(), forNodes: forNodes() },
    hasNodeName: random.chance(0.9),
    secondAddress: random.chance(0.1) ? random.pick(backendNames) : undefined,
    slices: random.pick([[0], [0], [0], [1], [0, 1]]),
  }));
}

function slice(random: Random) {
  return {
    skipLabel: random.chance(0.04) ? random.pick(SKIP_LABELS) : undefined,
    /** For each of PORTS: its number in this slice, or what keeps it from joining. */
    targets: PORTS.map(() =>
      random.chance(0.9) ? random.pick(TARGET_PORTS) : random.pick(["absent", "no number", "other protocol"]),
    ),
  };
}

/** How to draw each part of a state. An edit draws a few of them again. */
const parts = {
  type: (r: Random) =>
    r.chance(0.05)
      ? r.pick(["Headless", "ExternalName"])
      : r.pick(["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"]),
  families: (r: Random): readonly Family[] => r.pick([[ipv4], [ipv6], [ipv4, ipv6], [ipv6, ipv4]]),
  ports: (r: Random) => [...r.some(PORTS, r.pick([1, 1, 2, 2, 3])), ...(r.chance(0.05) ? [SCTP_PORT] : [])],
  /** A lone port may go without a name. */
  unnamed: (r: Random) => r.chance(0.5),
  internalTrafficPolicy: (r: Random) => r.pick(["Cluster", "Cluster", "Local"]),
  externalTrafficPolicy: (r: Random) => r.pick(["Cluster", "Local"]),
  externalIPs: (r: Random) => r.chance(0.35),
  ingress: (r: Random) => r.pick(["VIP", "VIP", "VIP", "VIP", "no mode", "Proxy", "hostname"]),
  allocateNodePorts: (r: Random) => r.chance(0.7),
  sourceRanges: (r: Random) => r.some(RANGES, r.pick([0, 0, 1, 2, 4])),
  affinity: (r: Random) => r.chance(0.15),
  skipLabel: (r: Random) => (r.chance(0.05) ? r.pick(SKIP_LABELS) : undefined),
  endpoints: (r: Random) => ({ IPv4: endpoints(r), IPv6: endpoints(r) }),
  slices: (r: Random) => [slice(r), slice(r)],
  fqdnSlice: (r: Random) => r.chance(0.05),
};
type Part = keyof typeof parts;
export type State = { readonly [P in Part]: ReturnType<(typeof parts)[P]> };
const partNames = Object.keys(parts) as Part[];

function draw(random: Random, names: readonly Part[]): Partial<State> {
  return Object.fromEntries(names.map((name) => [name, parts[name](random)]));
}

/** Now and then a new Service, and mostly an edit. Never the same state again. */
export function nextState(random: Random, old: State | undefined): State {
  if (!old || random.chance(0.15)) return draw(random, partNames) as State;
  const names = random.some(partNames, random.pick([1, 3, 6]));
  const state = { ...old, ...draw(random, random.chance(0.6) ? [...names, "endpoints"] : names) };
  return JSON.stringify(state) === JSON.stringify(old) ? nextState(random, old) : state;
}
