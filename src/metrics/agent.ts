import type { Registry } from "prom-client";
import type { Agent } from "../agent/agent.ts";
import { type Metric, register, type Sample } from "../agent/metric.ts";
import { type OwnerId, splitOwnerId } from "../agent/planner.ts";
import type { ControllerStats } from "../agent/queue.ts";
import { flagFor } from "../datapath/maps/sizes.ts";

interface Source extends Agent {
  readonly repairs: Readonly<Record<string, number>>;
  /** The maps that each owner did not fit at its last update. */
  readonly fullMaps: ReadonlyMap<OwnerId, readonly string[]>;
}

/** A full map can shut out thousands of Services. */
const MAX_NAMED = 100;

function byController(stat: keyof ControllerStats, help: string): Metric<Source> {
  return {
    name: `fairlead_controller_${stat}_total`,
    help,
    labels: ["controller"],
    read: ({ queue }) => queue.stats.map(([controller, stats]) => [{ controller }, stats[stat]]),
  };
}

export const AGENT_METRICS: readonly Metric<Source>[] = [
  {
    name: "fairlead_pending_updates",
    help: "Changes that are not in the kernel yet",
    read: ({ queue }) => queue.pending,
  },
  byController("runs", "Runs of each of the agent's controllers"),
  byController("failures", "Runs that left something undone"),
  byController("seconds", "Time that the runs took"),
  {
    name: "fairlead_map_writes_total",
    help: "Map entries that this process has set or deleted",
    read: ({ context }) => context.datapath.writes,
  },
  {
    name: "fairlead_repairs_total",
    help: "Each entry, hook, pin and part of the table that another program had changed",
    labels: ["what"],
    read: ({ repairs }) => Object.entries(repairs).map(([what, count]) => [{ what }, count]),
  },
  {
    name: "fairlead_map_full",
    help: `1 for each object that does not fit a map, for at most ${MAX_NAMED}`,
    labels: ["kind", "object", "map", "flag"],
    read: ({ fullMaps }) =>
      [...fullMaps].slice(0, MAX_NAMED).flatMap(([owner, maps]) => {
        const [kind, object] = splitOwnerId(owner);
        return maps.map((map): Sample => [{ kind, object, map, flag: flagFor(map) ?? "" }, 1]);
      }),
  },
];

export function addAgentMetrics(registry: Registry, agent: Agent): void {
  const { events } = agent.context;
  const repairs = { entry: 0, hook: 0, pin: 0, table: 0 };
  const fullMaps = new Map<OwnerId, string[]>();
  events.on("repaired", (what, count) => {
    repairs[what] += count;
  });
  events.on("updateEnd", (owner, errors) => {
    const maps = errors.filter(({ full }) => full).map(({ map }) => map);
    if (maps.length > 0) fullMaps.set(owner, maps);
    else fullMaps.delete(owner);
  });
  register(registry, AGENT_METRICS, { ...agent, repairs, fullMaps });
}
