import { Counter, type Registry } from "prom-client";
import type { SyncEvents } from "../agent/events.ts";
import { type OwnerId, splitOwnerId } from "../agent/planner.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { flagFor } from "../datapath/maps/sizes.ts";
import { collectedIn, type Sample } from "./collected.ts";

/** A full map can shut out thousands of Services. */
const MAX_NAMED = 100;

/** Names what did not fit at its last update. */
function mapFull(registry: Registry, events: SyncEvents): void {
  const fullMaps = new Map<OwnerId, string[]>();
  events.on("updateEnd", (owner, errors) => {
    const maps = errors.filter(({ full }) => full).map(({ map }) => map);
    if (maps.length > 0) fullMaps.set(owner, maps);
    else fullMaps.delete(owner);
  });
  const help = "1 for each object that does not fit a map, with the flag that sizes the map";
  collectedIn(registry)("fairlead_map_full", help, ["kind", "object", "map", "flag"], () =>
    [...fullMaps].slice(0, MAX_NAMED).flatMap(([owner, maps]) => {
      const [kind, object] = splitOwnerId(owner);
      return maps.map((map): Sample => [{ kind, object, map, flag: flagFor(map) ?? "" }, 1]);
    }),
  );
}

export function addFairleadMetrics(
  registry: Registry,
  events: SyncEvents,
  datapath: Datapath,
  pending: () => number,
): void {
  const add = collectedIn(registry);
  add(
    "fairlead_pending_updates",
    "Changes that the agent has seen and that are not in the kernel yet",
    [],
    pending,
  );
  add(
    "fairlead_map_writes_total",
    "Map entries that this process has set or deleted",
    [],
    () => datapath.writes,
  );
  const repairs = new Counter({
    name: "fairlead_repairs_total",
    help: "Map entries, hooks, pins, routes and parts of the nftables table that something else had changed, and that were put right",
    labelNames: ["what"],
    registers: [registry],
  });
  for (const what of ["entry", "hook", "pin", "table"]) repairs.inc({ what }, 0);
  events.on("repaired", (what, count) => repairs.inc({ what }, count));
  mapFull(registry, events);
}
