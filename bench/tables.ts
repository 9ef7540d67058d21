/** The samples and verdicts as Markdown tables. */
import { MEASURES, type Measure, median, quantile, type Samples } from "./samples.ts";
import { headlines, holds, verdicts } from "./targets.ts";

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

/** By the name of its place in the docs. */
export function tablesOf(samples: Samples): Record<string, string> {
  const who = "proxy, Services";
  return {
    headline: markdown(
      ["Fairlead's speed at 2,000 Services", "against nftables mode", "against iptables mode"],
      headlines(samples).map(([what, ...ratios]) => [what, ...ratios.map((ratio) => `${figure(ratio)} ×`)]),
    ),
    service: table(samples, who, ["connect", "tcp", "throughput", "udp"]),
    direct: table(samples, who, ["directConnect", "directTcp", "directThroughput", "directUdp"]),
    forwarding: table(samples, who, ["packetTotal", "packet", "packetRate"]),
    churn: table(samples, "proxy", ["churnLow", "churnFull", "idleFull"]),
    control: table(samples, who, ["start", "change", "busyChange", "busyRate"]),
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
