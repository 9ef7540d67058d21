import { now } from "../../clock.ts";
import { exists, type Tables } from "./tables.ts";

/** A limit of the flow table that has kept a new flow out. */
export interface Refusal {
  readonly reason: "FlowTableFull" | "NatPortsExhausted";
  readonly secondsAgo: number;
  readonly cause: string;
  readonly remedy: string;
}

export function lastRefusals({ flow_table, flows, settings }: Tables): Refusal[] {
  if (!exists(flows)) return [];
  const { fullAt = 0n, noNatPortAt = 0n } = flow_table.get(0) ?? {};
  const { spillNatPorts, firstNatPort, lastNatPort } = settings.get(0) ?? {};
  const limits = [
    {
      at: fullAt,
      reason: "FlowTableFull",
      cause: `the flow table was full (${flows.map.info().maxEntries / 2} flows), and none could be evicted`,
      remedy: "Raise --max-flows.",
    },
    {
      at: noNatPortAt,
      reason: "NatPortsExhausted",
      cause: `every source port ${spillNatPorts ? "" : `of ${firstNatPort}-${lastNatPort} `}towards one backend was in use`,
      remedy: spillNatPorts ? "Add backends." : "Widen or drop --nat-port-range, or add backends.",
    },
  ] as const;
  return limits
    .filter(({ at }) => at > 0n)
    .map(({ at, ...limit }) => ({ ...limit, secondsAgo: Number(now() - at) / 1e9 }));
}
