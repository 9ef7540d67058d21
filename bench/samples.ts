/** What is measured, and the samples of one run. */

export const MEASURES = {
  connect: { title: "TCP connect", unit: "µs" },
  tcp: { title: "TCP round trip", unit: "µs" },
  udp: { title: "UDP round trip", unit: "µs" },
  throughput: { title: "TCP throughput", unit: "Gbit/s" },
  lookup: { title: "UDP lookup, new socket", unit: "µs" },
  scaleConnect: { title: "TCP connect", unit: "µs" },
  scaleTcp: { title: "TCP round trip", unit: "µs" },
  scaleUdp: { title: "UDP round trip", unit: "µs" },
  scaleThroughput: { title: "TCP throughput", unit: "Gbit/s" },
  wrk: { title: "wrk to nginx", unit: "thousand a second" },
  dnsperf: { title: "dnsperf to CoreDNS", unit: "thousand a second" },
  iperf: { title: "iperf3 across nodes", unit: "Gbit/s" },
  retransmits: { title: "segments that iperf3 sent again", unit: "in 3 s" },
  keepConnect: { title: "TCP connect", unit: "µs" },
  keepTcp: { title: "TCP round trip", unit: "µs" },
  keepUdp: { title: "UDP round trip", unit: "µs" },
  keepThroughput: { title: "TCP throughput", unit: "Gbit/s" },
  countingConnect: { title: "TCP connect", unit: "µs" },
  countingTcp: { title: "TCP round trip", unit: "µs" },
  countingUdp: { title: "UDP round trip", unit: "µs" },
  lastFailure: { title: "the last failed connection began", unit: "s after the cut" },
  lateFailures: { title: "failed from 3 s on", unit: "%" },
  failuresOverTime: { title: "failed", unit: "%" },
  failoverSocket: { title: "TCP connect from a pod", unit: "µs" },
  failoverPacket: { title: "TCP connect from outside", unit: "µs" },
  slowMedian: { title: "median latency", unit: "ms" },
  slowP99: { title: "p99", unit: "ms" },
  packetTotal: { title: "with generator and sink", unit: "ns a packet" },
  packet: { title: "the node's CPU", unit: "ns a packet" },
  slowPacket: { title: "at one a second in each flow", unit: "ns a packet" },
  packetRate: { title: "rate", unit: "million a CPU-second" },
  churnLow: { title: "at 10% of the table", unit: "thousand new flows a CPU-second" },
  churnFull: { title: "at 100%", unit: "thousand new flows a CPU-second" },
  start: { title: "start to all programmed", unit: "ms" },
  change: { title: "endpoint change to traffic", unit: "ms" },
  repair: { title: "flushed ruleset to table", unit: "ms" },
  memory: { title: "resident memory", unit: "MB" },
  peakMemory: { title: "its peak", unit: "MB" },
  mapMemory: { title: "the maps", unit: "MB" },
  leastMapMemory: { title: "the maps with one Service", unit: "MB" },
  busyChange: { title: "p99 of a change while busy", unit: "ms" },
  busyRate: { title: "how busy", unit: "changes a second" },
  changeCost: { title: "the agent's CPU for one changed endpoint", unit: "ms" },
  holdUp: { title: "the slowest change of another Service", unit: "ms" },
  newPod: { title: "from a new veth to its hooks", unit: "ms" },
  idle: { title: "idle CPU", unit: "% of a core" },
  syncedMemory: { title: "peak memory", unit: "MB" },
  health: { title: "slowest health check during a full sync", unit: "ms" },
} as const;

/** The samples of `failuresOverTime` are not rounds, but these steps, in seconds from the cut. */
export const TIMELINE = { from: -1, to: 8, step: 0.5 };

export type Measure = keyof typeof MEASURES;

/** The kinds of traffic. Each is also the measure of that kind on the paths of names.ts. */
export const KINDS = ["connect", "tcp", "throughput", "udp", "lookup"] as const;
export type Kind = (typeof KINDS)[number];

export const KEEP_MEASURES = {
  connect: "keepConnect",
  tcp: "keepTcp",
  throughput: "keepThroughput",
  udp: "keepUdp",
} as const;

export const COUNTING_MEASURES = {
  connect: "countingConnect",
  tcp: "countingTcp",
  udp: "countingUdp",
} as const;

export const SCALE_MEASURES = {
  connect: "scaleConnect",
  tcp: "scaleTcp",
  throughput: "scaleThroughput",
  udp: "scaleUdp",
} as const;

/** By measure and candidate, in the order of the rounds. */
export type Samples = Partial<Record<Measure, Record<string, number[]>>>;

export type Recorder = (measure: Measure, candidate: string, value: number) => void;

export function recordInto(samples: Samples): Recorder {
  return (measure, candidate, value) => {
    if (!Number.isFinite(value)) throw new Error(`${measure} of ${candidate} is ${value}.`);
    const byCandidate = samples[measure] ?? {};
    byCandidate[candidate] = [...(byCandidate[candidate] ?? []), Number(value.toPrecision(5))];
    samples[measure] = byCandidate;
  };
}

/** A candidate's name, with the number of Services that it had. */
export const at = (name: string, services: number): string => `${name}, ${services.toLocaleString("en")}`;

/** Interpolates between neighbours. Of no values it is NaN. */
export function quantile(values: readonly number[], share: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const place = (sorted.length - 1) * share;
  const [low = Number.NaN, high = Number.NaN] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return low + (high - low) * (place % 1);
}

export const median = (values: readonly number[]): number => quantile(values, 0.5);

/** Each round starts one further on, so that no candidate is always first. */
export function rotated<T>(candidates: readonly T[], round: number): T[] {
  const first = round % candidates.length;
  return [...candidates.slice(first), ...candidates.slice(0, first)];
}
