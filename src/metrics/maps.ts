import { readFileSync } from "node:fs";
import type { Registry } from "prom-client";
import { connectionCounter, dropCounter } from "../datapath/counts.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { limitOf } from "../datapath/maps/growing.ts";
import { batches } from "../datapath/maps/table.ts";
import { boundedTables, type Tables } from "../datapath/maps/tables.ts";
import type { BpfMap } from "../native.ts";
import type { Nftables } from "../native-nftables.ts";
import { runInSlices } from "../time-slices.ts";
import { collectedIn, type Sample } from "./collected.ts";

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

function* connectionCounts(tables: Tables, nftables: Nftables): Generator<void, Sample[]> {
  const connectionsOf = connectionCounter(tables, nftables);
  const samples: Sample[] = [];
  for (const [id, { owner, namespace, name, port, protocol, ipVersion }] of tables.names.entries()) {
    const labels = { namespace, service: name, port, protocol, ip_family: `IPv${ipVersion}` };
    if (owner === "service") samples.push([labels, connectionsOf(id)]);
    yield;
  }
  return samples;
}

export function addMapMetrics(
  registry: Registry,
  { loaded: { tables, dropReasons }, pins, table: { nftables } }: Datapath,
  perService: boolean,
): void {
  const entriesOf = sharedCounts();
  const add = collectedIn(registry);
  add("fairlead_map_max_entries", "The size of each map", ["map"], () =>
    boundedTables(tables).map(({ name, map }) => [{ map: name }, limitOf(pins, { name, map })]),
  );
  add("fairlead_map_entries", "The entries that each map holds", ["map"], async () => {
    const samples: Sample[] = [];
    for (const { name, map } of boundedTables(tables)) samples.push([{ map: name }, await entriesOf(map)]);
    return samples;
  });
  add("fairlead_flows", "Flows that the node tracks", [], trackedFlows);
  add(
    "fairlead_drops_total",
    "Packets and connections that were dropped or refused, by reason",
    ["reason"],
    () => {
      const dropsOf = dropCounter(tables, nftables);
      return dropReasons.map((reason) => [{ reason }, dropsOf(reason)]);
    },
  );
  add("fairlead_xdp_packets_total", "Packets that were forwarded in the driver", [], () =>
    Number(tables.xdp_packets.get(0) ?? 0),
  );
  add("fairlead_fast_path_packets_total", "Packets that skipped the node's stack", [], () =>
    Number(tables.fast_packets.get(0) ?? 0),
  );
  if (!perService) return;
  const labels = ["namespace", "service", "port", "protocol", "ip_family"];
  add("fairlead_service_connections_total", "Clients that this node gave a backend", labels, () =>
    runInSlices(connectionCounts(tables, nftables)),
  );
}
