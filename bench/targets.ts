/** What Fairlead aims for, as figures that are worked out from one run's samples. */
import { at, type Measure, median, quantile, type Samples } from "./samples.ts";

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

type Series = readonly number[];

/** Samples of the same round are compared with each other, which takes the machine's drift out. */
export function pairedRatio(a: Series, b: Series): number {
  return a.length === b.length ? median(a.map((value, round) => value / (b[round] ?? 0))) : Number.NaN;
}

const [ONE, FAIRLEAD, MEDIUM, LARGE] = [1, 2000, 10_000, 30_000].map((n) => at("Fairlead", n)) as [
  string,
  string,
  string,
  string,
];
const XDP = at("Fairlead with XDP", 2000);
const [NFTABLES, IPTABLES] = [at("nftables", 2000), at("iptables", 2000)];

const TRAFFIC: readonly [title: string, through: Measure, direct: Measure][] = [
  ["TCP connect", "connect", "directConnect"],
  ["TCP round trip", "tcp", "directTcp"],
  ["TCP transfer", "throughput", "directThroughput"],
  ["UDP round trip", "udp", "directUdp"],
];

const verdict = (what: string, value: number, bound: Verdict["bound"], limit: number): Verdict => ({
  what,
  value,
  bound,
  limit,
});

function trafficVerdicts(of: (measure: Measure, candidate: string) => Series): Verdict[] {
  return TRAFFIC.flatMap(([title, through, direct]) => {
    const time = (a: Series, b: Series): number =>
      through === "throughput" ? pairedRatio(b, a) : pairedRatio(a, b);
    const against = (other: string, ours: string = FAIRLEAD): number =>
      time(of(through, ours), of(through, other));
    const modes = Math.max(against(NFTABLES), against(IPTABLES));
    const podToPod = time(of(direct, FAIRLEAD), of(through, "floor"));
    return [
      ...(through === "udp"
        ? [verdict(`${title}: time ÷ the faster mode's`, modes, "under", 1)]
        : [
            verdict(`${title}: time ÷ the floor's`, against("floor"), "at most", 1.05),
            verdict(`${title}: time ÷ the faster mode's`, modes, "at most", 1),
            verdict(`${title}: time at 30,000 Services ÷ at 1`, against(ONE, LARGE), "at most", 1.02),
          ]),
      verdict(`${title}, not to a Service: time ÷ the floor's`, podToPod, "at most", 1.03),
    ];
  });
}

export function verdicts(samples: Samples): Verdict[] {
  const of = (measure: Measure, candidate: string): Series => samples[measure]?.[candidate] ?? [];
  const mid = (measure: Measure, candidate: string): number => median(of(measure, candidate));
  const ratio = (measure: Measure, a: string, b: string): number => mid(measure, a) / mid(measure, b);
  const rate = (name: string): number => pairedRatio(of("packetRate", name), of("packetRate", NFTABLES));
  const overBare = (measure: Measure, n: number): number =>
    ratio(measure, at("Fairlead", n), at("bare Node", n));
  const change = Math.min(ratio("change", NFTABLES, FAIRLEAD), ratio("change", IPTABLES, FAIRLEAD));
  const wide = ratio("changeCost", at("endpoints", 5000), at("endpoints", 5));
  const worst = (measure: Measure): number => quantile(Object.values(samples[measure] ?? {}).flat(), 1);
  return [
    ...trafficVerdicts(of),
    verdict("Forwarding by tc: packets ÷ nftables'", rate(FAIRLEAD), "at least", 1.5),
    verdict("Forwarding by XDP: packets ÷ nftables'", rate(XDP), "at least", 3),
    verdict(
      "A new flow: time in a full table ÷ at 10%",
      pairedRatio(of("churnLow", "Fairlead"), of("churnFull", "Fairlead")),
      "at most",
      2,
    ),
    verdict("Idle with a full flow table, in % of a core", mid("idleFull", "Fairlead"), "under", 0.5),
    verdict("Endpoint change: the faster mode's time ÷ ours", change, "at least", 25),
    verdict(
      "Endpoint change: time at 30,000 Services ÷ at 2,000",
      ratio("change", LARGE, FAIRLEAD),
      "at most",
      1,
    ),
    verdict("Endpoint change, 200 a second: p99 ÷ a bare watch's", overBare("busyChange", 2000), "under", 2),
    verdict("Start: nftables' time ÷ ours", ratio("start", NFTABLES, FAIRLEAD), "at least", 2.5),
    verdict("Start at 10,000 Services: time ÷ a bare list's", overBare("start", 10_000), "at most", 2),
    verdict("Start at 30,000 Services: time ÷ a bare list's", overBare("start", 30_000), "at most", 2),
    verdict("One changed endpoint: CPU among 5,000 ÷ among 5", wide, "under", 10),
    verdict("The slowest change beside a large Service or a check, in ms", worst("holdUp"), "at most", 250),
    verdict(
      "A new pod's hooks: time among 1,000 veths ÷ among 10",
      pairedRatio(of("newPod", at("veths", 1000)), of("newPod", at("veths", 10))),
      "at most",
      1.25,
    ),
    verdict("The maps with one Service, in MB", mid("mapMemory", ONE), "under", 64),
    verdict("Idle at 10,000 Services, in % of a core", mid("idle", MEDIUM), "under", 0.5),
    verdict("The slowest health check of all, in ms", worst("health"), "at most", 100),
  ].filter(({ value }) => !Number.isNaN(value));
}

/** How many times as fast as each mode Fairlead is. */
export function headlines(samples: Samples): [what: string, nftables: number, iptables: number][] {
  const of = (measure: Measure, candidate: string): Series => samples[measure]?.[candidate] ?? [];
  const paired = (measure: Measure, ours: string) => (mode: string) =>
    pairedRatio(of(measure, mode), of(measure, ours));
  const apart = (measure: Measure) => (mode: string) =>
    median(of(measure, mode)) / median(of(measure, FAIRLEAD));
  const rows: [string, (mode: string) => number][] = [
    ["Endpoint change to traffic", apart("change")],
    ["Start to all programmed", apart("start")],
    ["Forwarding from outside, by XDP", paired("packet", XDP)],
    ["Forwarding from outside, by tc", paired("packet", FAIRLEAD)],
    ["TCP connect", paired("connect", FAIRLEAD)],
    ["TCP round trip", paired("tcp", FAIRLEAD)],
    ["UDP round trip", paired("udp", FAIRLEAD)],
  ];
  return rows.map(([what, speed]) => [what, speed(NFTABLES), speed(IPTABLES)]);
}
