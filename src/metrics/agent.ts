import { Counter, Gauge, type Registry } from "prom-client";
import type { Datapath } from "../datapath/datapath.ts";
import { flagFor } from "../datapath/maps/sizes.ts";
import { objectKey } from "../model/records.ts";
import type { SyncEvents } from "../sync/events.ts";

/** A full map can shut out thousands of Services. */
const MAX_NAMED = 100;

/** Names what the last round could not fit. */
function mapFull(registers: Registry[], events: SyncEvents): void {
  const gauge = new Gauge({
    name: "fairlead_map_full",
    help: "1 for each object that does not fit a map, with the flag that sizes the map",
    labelNames: ["kind", "object", "map", "flag"],
    registers,
  });
  let failures: Record<string, string>[] = [];
  events.on("failed", (owner, { map, full }) => {
    if (!owner || !full || failures.length >= MAX_NAMED) return;
    failures.push({
      kind: owner.kind,
      object: objectKey(owner.namespace, owner.name),
      map,
      flag: flagFor(map) ?? "",
    });
  });
  events.on("roundEnd", () => {
    gauge.reset();
    for (const labels of failures) gauge.set(labels, 1);
    failures = [];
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
