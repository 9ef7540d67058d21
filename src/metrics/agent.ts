import { Counter, Gauge, type Registry } from "prom-client";
import type { Datapath } from "../datapath/datapath.ts";
import { flagFor } from "../datapath/maps/sizes.ts";
import type { SyncEvents } from "../sync/events.ts";
import { type OwnerId, splitOwnerId } from "../sync/planner.ts";

/** A full map can shut out thousands of Services. */
const MAX_NAMED = 100;

/** Names what did not fit at its last update. */
function mapFull(registers: Registry[], events: SyncEvents): void {
  const fullMaps = new Map<OwnerId, string[]>();
  events.on("updateEnd", (owner, errors) => {
    const maps = errors.filter(({ full }) => full).map(({ map }) => map);
    if (maps.length > 0) fullMaps.set(owner, maps);
    else fullMaps.delete(owner);
  });
  new Gauge({
    name: "fairlead_map_full",
    help: "1 for each object that does not fit a map, with the flag that sizes the map",
    labelNames: ["kind", "object", "map", "flag"],
    registers,
    collect(): void {
      this.reset();
      for (const [owner, maps] of [...fullMaps].slice(0, MAX_NAMED)) {
        const [kind, object] = splitOwnerId(owner);
        for (const map of maps) this.set({ kind, object, map, flag: flagFor(map) ?? "" }, 1);
      }
    },
  });
}

export function addFairleadMetrics(
  registry: Registry,
  events: SyncEvents,
  datapath: Datapath,
  pending: () => number,
): void {
  const registers = [registry];
  new Gauge({
    name: "fairlead_pending_updates",
    help: "Changes that the agent has seen and that are not in the kernel yet",
    registers,
    collect(): void {
      this.set(pending());
    },
  });
  new Counter({
    name: "fairlead_map_writes_total",
    help: "Map entries that this process has set or deleted",
    registers,
    collect(): void {
      this.reset();
      this.inc(datapath.writes);
    },
  });
  const repairs = new Counter({
    name: "fairlead_repairs_total",
    help: "Map entries, hooks and pins that something else had changed, and that were put right",
    labelNames: ["what"],
    registers,
  });
  for (const what of ["entry", "hook", "pin"]) repairs.inc({ what }, 0);
  events.on("repaired", (what, count) => repairs.inc({ what }, count));
  mapFull(registers, events);
}
