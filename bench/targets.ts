/** What Fairlead aims for, as figures that are worked out from one run's samples. */
import { CANDIDATES, type Candidate, overVxlan, PATHS, type Path, WITH_XDP } from "./names.ts";
import { pairedRatio, type Series, seriesOf, speed, speedOn } from "./ratios.ts";
import {
  at,
  COUNTING_MEASURES,
  KINDS,
  type Kind,
  MEASURES,
  type Measure,
  median,
  quantile,
  type Samples,
  SCALE_MEASURES,
} from "./samples.ts";

export interface Verdict {
  readonly what: string;
  /** NaN if this run did not measure it. */
  readonly value: number;
  readonly bound: "at most" | "at least" | "under";
  readonly limit: number;
}

export function holds({ value, bound, limit }: Verdict): boolean {
  if (bound === "at least") return value >= limit;
  return bound === "under" ? value < limit : value <= limit;
}

const [ONE, FAIRLEAD, MEDIUM, LARGE] = [1, 2000, 10_000, 30_000].map((n) => at("Fairlead", n)) as [
  string,
  string,
  string,
  string,
];
const XDP = at(WITH_XDP, 2000);
const [NFTABLES, IPTABLES] = [at("nftables", 2000), at("iptables", 2000)];

const verdict = (what: string, value: number, bound: Verdict["bound"], limit: number): Verdict => ({
  what,
  value,
  bound,
  limit,
});

const FAST_PATH_TARGETS: readonly [Path, limit: number][] = [
  [PATHS.routed, 1.3],
  [PATHS.routes, 1.45],
  [PATHS.vxlan, 2],
];

function trafficVerdicts(samples: Samples): Verdict[] {
  const { fast, fairlead, nftables } = CANDIDATES;
  const overNftables = (kind: Kind, path: Path, ours: Candidate, limit: number): Verdict =>
    verdict(
      `${MEASURES[kind].title}, ${path}${ours === fast ? ", fast path" : ""}: speed ÷ nftables'`,
      speedOn(samples, kind, path, ours, nftables),
      "at least",
      limit,
    );
  const atScale = Object.values(SCALE_MEASURES).map((measure) => speed(samples, measure, ONE, LARGE));
  return [
    ...FAST_PATH_TARGETS.flatMap(([path, limit]) =>
      (["tcp", "udp"] as const).map((kind) => overNftables(kind, path, fast, limit)),
    ),
    ...(["connect", "lookup"] as const).map((kind) => overNftables(kind, PATHS.routed, fast, 0.97)),
    ...KINDS.map((kind) => overNftables(kind, PATHS.routed, fairlead, 0.99)),
    verdict(
      "The worst kind of traffic: time at 30,000 Services ÷ at 1",
      Math.max(...atScale),
      "at most",
      1.02,
    ),
  ];
}

/** The same Service without the annotation and with it, on each network. */
export const KEEP_CANDIDATES = {
  bridge: ["VXLAN, auto", "VXLAN, keep"],
  routed: ["routes, auto", "routes, keep"],
} as const;

const KEEP: readonly [title: string, Measure, limit: number][] = [
  ["TCP connect", "keepConnect", 1.15],
  ["TCP round trip", "keepTcp", 1.05],
  ["TCP transfer", "keepThroughput", 1.05],
  ["UDP round trip", "keepUdp", 1.05],
];

function keepVerdicts(samples: Samples): Verdict[] {
  return KEEP.map(([title, measure, limit]) => {
    const ratios = Object.values(KEEP_CANDIDATES).map(([plain, kept]) =>
      speed(samples, measure, plain, kept),
    );
    const what = `${title}, client's address kept, the worse network: time ÷ without`;
    return verdict(what, Math.max(...ratios), "at most", limit);
  });
}

export const WITH_FAILOVER = "Fairlead with failover";
export const FAILOVER_COST = { off: "off", again: "off again", on: "on" } as const;

function failoverVerdicts(of: (measure: Measure, candidate: string) => Series): Verdict[] {
  const cost = (measure: Measure): number =>
    pairedRatio(of(measure, FAILOVER_COST.on), of(measure, FAILOVER_COST.off));
  return [
    verdict(
      "A dead node, with failover: the last failure of all rounds, in s",
      quantile(of("lastFailure", WITH_FAILOVER), 1),
      "under",
      3,
    ),
    verdict("TCP connect from a pod, with failover: time ÷ without", cost("failoverSocket"), "under", 1.02),
    verdict("TCP connect from outside, with failover: time ÷ without", cost("failoverPacket"), "under", 1.02),
  ];
}

export const COUNTING = {
  states: ["off", "off again", "on"],
  paths: [
    { name: "a pod", from: "client", cached: false },
    { name: "outside", from: "outside", cached: false },
    { name: "outside, fast path", from: "outside", cached: true },
  ],
} as const;

/** Time ÷ that with counting off. */
export function countingCost(samples: Samples, measure: Measure, path: string, state: string = "on"): number {
  return pairedRatio(
    seriesOf(samples, measure, `${path}, ${state}`),
    seriesOf(samples, measure, `${path}, off`),
  );
}

function countingVerdicts(samples: Samples): Verdict[] {
  return Object.values(COUNTING_MEASURES).map((measure) =>
    verdict(
      `${MEASURES[measure].title} with --service-metrics, the worst path: time ÷ without`,
      Math.max(...COUNTING.paths.map(({ name }) => countingCost(samples, measure, name))),
      "under",
      measure === "countingConnect" ? 1.05 : 1.02,
    ),
  );
}

export function verdicts(samples: Samples): Verdict[] {
  const of = (measure: Measure, candidate: string): Series => seriesOf(samples, measure, candidate);
  const mid = (measure: Measure, candidate: string): number => median(of(measure, candidate));
  const ratio = (measure: Measure, a: string, b: string): number => mid(measure, a) / mid(measure, b);
  const rate = (name: string): number => pairedRatio(of("packetRate", name), of("packetRate", NFTABLES));
  const overBare = (measure: Measure, n: number): number =>
    ratio(measure, at("Fairlead", n), at("bare Node", n));
  const change = Math.min(ratio("change", NFTABLES, FAIRLEAD), ratio("change", IPTABLES, FAIRLEAD));
  const wide = ratio("changeCost", at("endpoints", 5000), at("endpoints", 5));
  const worst = (measure: Measure): number => quantile(Object.values(samples[measure] ?? {}).flat(), 1);
  return [
    ...trafficVerdicts(samples),
    ...keepVerdicts(samples),
    ...failoverVerdicts(of),
    ...countingVerdicts(samples),
    verdict("Forwarding, less the generator: packets ÷ nftables'", rate(FAIRLEAD), "at least", 0.99),
    verdict(
      "Forwarding by the fast path, less the generator: packets ÷ nftables'",
      rate(at(CANDIDATES.fast, 2000)),
      "at least",
      2,
    ),
    verdict("Forwarding by XDP, less the generator: packets ÷ nftables'", rate(XDP), "at least", 8),
    verdict(
      "The same over VXLAN",
      speed(samples, "packet", at(overVxlan(WITH_XDP), 2000), at(overVxlan("nftables"), 2000)),
      "at least",
      5,
    ),
    ...[CANDIDATES.fast, WITH_XDP].map((name) =>
      verdict(
        `Forwarding flows of one packet a second, ${name}: packets ÷ nftables'`,
        speed(samples, "slowPacket", at(name, 2000), NFTABLES),
        "at least",
        0.95,
      ),
    ),
    verdict(
      "A new flow: time in a full table ÷ at 10%",
      pairedRatio(of("churnLow", "Fairlead"), of("churnFull", "Fairlead")),
      "at most",
      2,
    ),
    verdict("Endpoint change: the faster mode's time ÷ ours", change, "at least", 30),
    verdict(
      "Endpoint change: time at 30,000 Services ÷ at 2,000",
      ratio("change", LARGE, FAIRLEAD),
      "at most",
      1,
    ),
    verdict("Endpoint change, 200 a second: p99 ÷ a bare watch's", overBare("busyChange", 2000), "under", 2),
    verdict("Start: nftables' time ÷ ours", ratio("start", NFTABLES, FAIRLEAD), "at least", 2),
    verdict("Start at 30,000 Services, in s", mid("start", LARGE) / 1000, "under", 15),
    verdict(
      "The table after a flush at 2,000 Services, the slowest, in ms",
      quantile(of("repair", FAIRLEAD), 1),
      "under",
      1000,
    ),
    verdict("Start at 10,000 Services: time ÷ a bare list's", overBare("start", 10_000), "at most", 3),
    verdict("Start at 30,000 Services: time ÷ a bare list's", overBare("start", 30_000), "at most", 3),
    verdict("One changed endpoint: CPU among 5,000 ÷ among 5", wide, "under", 10),
    verdict("The slowest change beside a large Service or a check, in ms", worst("holdUp"), "at most", 250),
    verdict(
      "A new pod's hooks: time among 1,000 veths ÷ among 10",
      pairedRatio(of("newPod", at("veths", 1000)), of("newPod", at("veths", 10))),
      "at most",
      1.25,
    ),
    verdict("The maps with one Service, in MB", mid("leastMapMemory", ONE), "under", 30),
    verdict("Idle at 10,000 Services, in % of a core", mid("idle", MEDIUM), "under", 0.5),
    verdict("The slowest health check of all, in ms", worst("health"), "at most", 100),
  ].filter(({ value }) => !Number.isNaN(value));
}

/** How many times as fast as each mode Fairlead is. */
export function headlines(samples: Samples): [what: string, nftables: number, iptables: number][] {
  type Speed = (mode: Candidate) => number;
  const forwarding =
    (measure: Measure, ours: string): Speed =>
    (mode) =>
      speed(samples, measure, ours, at(mode, 2000));
  const apart =
    (measure: Measure): Speed =>
    (mode) =>
      median(seriesOf(samples, measure, at(mode, 2000))) / median(seriesOf(samples, measure, FAIRLEAD));
  const traffic = (kind: Kind, ours: Candidate, path: Path): [string, Speed] => [
    `${MEASURES[kind].title}, ${path}, ${ours === CANDIDATES.fast ? "with the fast path" : "by default"}`,
    (mode) => speedOn(samples, kind, path, ours, mode),
  ];
  const rows: [string, Speed][] = [
    ["Endpoint change to traffic", apart("change")],
    traffic("tcp", CANDIDATES.fairlead, PATHS.routed),
    traffic("connect", CANDIDATES.fairlead, PATHS.routed),
    traffic("tcp", CANDIDATES.fast, PATHS.vxlan),
    ["Forwarding with XDP, the node's time alone", forwarding("packet", XDP)],
  ];
  return rows.map(([what, over]) => [what, over("nftables"), over("iptables")]);
}
