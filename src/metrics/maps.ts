import { readFileSync } from "node:fs";
import type { Registry } from "prom-client";
import { type Metric, register, type Sample } from "../agent/metric.ts";
import { dropCounter } from "../datapath/counts.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { limitOf } from "../datapath/maps/growing.ts";
import { batches } from "../datapath/maps/table.ts";
import { boundedTables, type Tables } from "../datapath/maps/tables.ts";
import type { BpfMap } from "../native.ts";
import { runInSlices } from "../time-slices.ts";

/** The metrics that are read from the maps when they are asked for. Long reads pause for other work. */

function* count(map: BpfMap): Generator<void, number> {
  let entries = 0;
  for (const batch of batches(map)) {
    entries += batch.count;
    yield;
  }
  return entries;
}

/** A count walks the whole map, so the scrapes of one second share it. */
function sharedCounts(): (map: BpfMap) => Promise<number> {
  const recent = new Map<BpfMap, { at: number; entries: Promise<number> }>();
  return (map) => {
    const known = recent.get(map);
    const fresh =
      known && performance.now() - known.at < 1000
        ? known
        : { at: performance.now(), entries: runInSlices(count(map)) };
    recent.set(map, fresh);
    return fresh.entries;
  };
}

/** All that share conntrack's room. To count only the flows of Services would walk the whole table in each scrape. */
function trackedFlows(): number {
  return Number(readFileSync("/proc/sys/net/netfilter/nf_conntrack_count", "utf8"));
}

interface Source {
  readonly datapath: Datapath;
  readonly tables: Tables;
  entriesOf(map: BpfMap): Promise<number>;
}

export const MAP_METRICS: readonly Metric<Source>[] = [
  {
    name: "fairlead_map_max_entries",
    help: "The size of each map",
    labels: ["map"],
    read: ({ datapath, tables }) =>
      boundedTables(tables).map((table) => [{ map: table.name }, limitOf(datapath.pins, table)]),
  },
  {
    name: "fairlead_map_entries",
    help: "The entries that each map holds",
    labels: ["map"],
    async read({ tables, entriesOf }): Promise<Sample[]> {
      const samples: Sample[] = [];
      for (const { name, map } of boundedTables(tables)) samples.push([{ map: name }, await entriesOf(map)]);
      return samples;
    },
  },
  { name: "fairlead_flows", help: "Entries in conntrack, of Services or not", read: trackedFlows },
  {
    name: "fairlead_drops_total",
    help: "Packets and connections that were dropped or refused",
    labels: ["reason"],
    read({ datapath, tables }): Sample[] {
      const dropsOf = dropCounter(tables, datapath.table.nftables);
      return datapath.loaded.dropReasons.map((reason) => [{ reason }, dropsOf(reason)]);
    },
  },
];

export function addMapMetrics(registry: Registry, datapath: Datapath): void {
  register(registry, MAP_METRICS, { datapath, tables: datapath.loaded.tables, entriesOf: sharedCounts() });
}
