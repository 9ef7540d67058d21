/** The samples and verdicts as Markdown tables. */
import { CANDIDATES, type Candidate, on, overVxlan, PATHS, WITH_XDP } from "./names.ts";
import { seriesOf, speed, speedOn } from "./ratios.ts";
import {
  at,
  COUNTING_MEASURES,
  KEEP_MEASURES,
  KINDS,
  MEASURES,
  type Measure,
  median,
  quantile,
  type Samples,
  SCALE_MEASURES,
} from "./samples.ts";
import { COUNTING, countingCost, headlines, holds, verdicts } from "./targets.ts";

export function figure(value: number): string {
  const digits =
    value >= 1000
      ? { maximumFractionDigits: 0 }
      : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export function markdown(head: readonly string[], rows: readonly (readonly string[])[]): string {
  if (rows.length === 0) return "";
  const line = (cells: readonly string[]): string => `| ${cells.join(" | ")} |\n`;
  return `${line(head)}${"|---".repeat(head.length)}|\n${rows.map(line).join("")}`;
}

function cell(values: readonly number[] = []): string {
  const [low, high] = [0.25, 0.75].map((share) => figure(quantile(values, share)));
  if (values.length === 0) return "";
  return low === high ? figure(median(values)) : `${figure(median(values))} (${low}–${high})`;
}

function table(samples: Samples, corner: string, measures: readonly Measure[]): string {
  const candidates = new Set(measures.flatMap((measure) => Object.keys(samples[measure] ?? {})));
  return markdown(
    [corner, ...measures.map((measure) => `${MEASURES[measure].title}, ${MEASURES[measure].unit}`)],
    [...candidates].map((name) => [name, ...measures.map((measure) => cell(samples[measure]?.[name]))]),
  );
}

/** The samples of the shortest path, by candidate alone. */
export function onOneNode(samples: Samples): Samples {
  const of = (kind: Measure): [string, number[]][] =>
    Object.values(CANDIDATES).flatMap((name) => {
      const values = samples[kind]?.[on(name, PATHS.routed)];
      return values ? [[name, values]] : [];
    });
  return Object.fromEntries(KINDS.map((kind) => [kind, Object.fromEntries(of(kind))]));
}

function ratios(head: readonly string[], rows: readonly (readonly [string, number[]])[]): string {
  return markdown(
    head,
    rows
      .filter(([, values]) => !values.some(Number.isNaN))
      .map(([name, values]) => [name, ...values.map((value) => value.toFixed(2))]),
  );
}

function pathTable(samples: Samples, ours: Candidate, other: Candidate): string {
  return ratios(
    [`${ours}, speed ÷ ${other}`, ...KINDS.map((kind) => MEASURES[kind].title)],
    Object.values(PATHS).map((path) => [
      path,
      KINDS.map((kind) => speedOn(samples, kind, path, ours, other)),
    ]),
  );
}

function programRatios(samples: Samples): string {
  const measures = ["wrk", "dnsperf", "iperf"] as const;
  const rows = Object.keys(samples.wrk ?? {}).map((name) => [
    name,
    ...measures.map((measure) => speed(samples, measure, name, CANDIDATES.nftables).toFixed(2)),
    String(seriesOf(samples, "retransmits", name).reduce((sum, count) => sum + count, 0)),
  ]);
  const titles = [...measures, "retransmits" as const].map((measure) => MEASURES[measure].title);
  return markdown(["speed ÷ nftables", ...titles], rows);
}

function forwardingRatios(samples: Samples): string {
  const row = (name: string, rival: string): [string, number[]] => [
    name,
    (["packet", "slowPacket"] as const).map((measure) =>
      speed(samples, measure, at(name, 2000), at(rival, 2000)),
    ),
  ];
  return ratios(
    ["speed ÷ nftables", "busy flows", "one packet a second"],
    [
      ...[CANDIDATES.fairlead, CANDIDATES.fast, WITH_XDP].map((name) => row(name, "nftables")),
      row(overVxlan(WITH_XDP), overVxlan("nftables")),
    ],
  );
}

function agentTable(samples: Samples): string {
  const measures = ["start", "change", "memory", "mapMemory"] as const;
  const middle = (values: readonly number[] | undefined): string => (values ? figure(median(values)) : "");
  return markdown(
    [
      "proxy, Services",
      ...measures.map((measure) => `${MEASURES[measure].title}, ${MEASURES[measure].unit}`),
    ],
    Object.keys(samples.start ?? {})
      .filter((name) => !name.startsWith("bare"))
      .map((name) => [name, ...measures.map((measure) => middle(samples[measure]?.[name]))]),
  );
}

function countingTable(samples: Samples): string {
  const measures = Object.values(COUNTING_MEASURES);
  const row = (name: string, path: string, state?: string): string[] => [
    name,
    ...measures.map((measure) => countingCost(samples, measure, path, state).toFixed(3)),
  ];
  const rows = [
    ...COUNTING.paths.map(({ name }) => row(`From ${name}`, name)),
    row("From a pod, with neither counting", COUNTING.paths[0].name, "off again"),
  ];
  return markdown(
    ["time ÷ without counting", ...measures.map((measure) => MEASURES[measure].title)],
    samples.countingTcp ? rows : [],
  );
}

function featureTable(samples: Samples): string {
  const shown = /^(TCP connect|UDP round trip), client's address|^A dead node|^TCP connect from a pod/;
  const found = verdicts(samples).filter(({ what }) => shown.test(what));
  return markdown(
    ["measure", "figure"],
    found.map(({ what, value }) => [what, value.toFixed(2)]),
  );
}

/** A run prints them all, and the docs show those that they have a place for. */
export function tablesOf(samples: Samples): Record<string, string> {
  const who = "proxy, Services";
  return {
    headline: markdown(
      ["Fairlead's speed at 2,000 Services", "against nftables mode", "against iptables mode"],
      headlines(samples).map(([what, ...ratios]) => [what, ...ratios.map((ratio) => `${figure(ratio)} ×`)]),
    ),
    service: table(onOneNode(samples), "one node", KINDS),
    fastPaths: pathTable(samples, CANDIDATES.fast, CANDIDATES.nftables),
    paths: pathTable(samples, CANDIDATES.fairlead, CANDIDATES.nftables),
    programs: programRatios(samples),
    scale: table(samples, who, Object.values(SCALE_MEASURES)),
    keep: table(samples, "network, client-address", Object.values(KEEP_MEASURES)),
    deadNode: table(samples, "proxy", ["lastFailure", "lateFailures"]),
    failoverCost: table(samples, "failover", ["failoverSocket", "failoverPacket"]),
    slowBackend: table(samples, "proxy, algorithm", ["slowMedian", "slowP99"]),
    forwarding: table(samples, who, ["packetTotal", "packet", "slowPacket"]),
    forwardingRatios: forwardingRatios(samples),
    agent: agentTable(samples),
    features: featureTable(samples),
    counting: countingTable(samples),
    churn: table(samples, "proxy", ["churnLow", "churnFull"]),
    control: table(samples, who, ["start", "change", "repair", "busyChange", "busyRate"]),
    wide: table(samples, "the Service's", ["changeCost"]),
    holdUp: table(samples, "at 30,000 Services, during", ["holdUp"]),
    newPod: table(samples, "the node's", ["newPod"]),
    resources: table(samples, who, ["memory", "peakMemory", "mapMemory", "idle"]),
    health: table(samples, "Services", ["health", "syncedMemory"]),
    targets: markdown(
      ["measure", "target", "measured", ""],
      verdicts(samples).map((each) => [
        each.what,
        `${each.bound} ${each.limit}`,
        each.value < 2 ? each.value.toFixed(3) : figure(each.value),
        holds(each) ? "met" : "**missed**",
      ]),
    ),
  };
}
