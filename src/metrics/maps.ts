import { Counter, Gauge, type Registry } from "prom-client";
import { batches } from "../datapath/maps/table.ts";
import { boundedTables, type Tables } from "../datapath/maps/tables.ts";
import type { Loaded } from "../datapath/state/load.ts";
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

function use(registers: Registry[], tables: Tables): void {
  const entriesOf = sharedCounts();
  const labelNames = ["map"];
  const size = new Gauge({
    name: "fairlead_map_max_entries",
    help: "The size of each map",
    labelNames,
    registers,
  });
  for (const { name, map } of boundedTables(tables)) size.set({ map: name }, map.info().maxEntries);
  new Gauge({
    name: "fairlead_map_entries",
    help: "The entries that each map holds",
    labelNames,
    registers,
    async collect(): Promise<void> {
      for (const { name, map } of boundedTables(tables)) this.set({ map: name }, await entriesOf(map));
    },
  });
  new Gauge({
    name: "fairlead_flows",
    help: "Flows in the flow table",
    registers,
    async collect(): Promise<void> {
      this.set(Math.ceil((await entriesOf(tables.flows.map)) / 2));
    },
  });
}

type Sample = [labels: Record<string, string>, value: number];

function* connectionCounts(tables: Tables): Generator<void, Sample[]> {
  const samples: Sample[] = [];
  for (const [id, { owner, namespace, name, port, protocol, ipVersion }] of tables.names.entries()) {
    const labels = { namespace, service: name, port, protocol, ip_family: `IPv${ipVersion}` };
    if (owner === "service") samples.push([labels, Number(tables.connections.get(id) ?? 0)]);
    yield;
  }
  return samples;
}

export function addMapMetrics(
  registry: Registry,
  { tables, dropReasons }: Loaded,
  perService: boolean,
): void {
  const registers = [registry];
  use(registers, tables);
  new Counter({
    name: "fairlead_drops_total",
    help: "Packets and connections that were dropped or refused, by reason",
    labelNames: ["reason"],
    registers,
    collect(): void {
      this.reset();
      for (const reason of dropReasons) this.inc({ reason }, Number(tables.drops.get(reason) ?? 0));
    },
  });
  new Counter({
    name: "fairlead_xdp_packets_total",
    help: "Packets that were forwarded in the driver",
    registers,
    collect(): void {
      this.reset();
      this.inc(Number(tables.xdp_packets.get(0) ?? 0));
    },
  });
  if (!perService) return;
  new Counter({
    name: "fairlead_service_connections_total",
    help: "Clients that this node gave a backend",
    labelNames: ["namespace", "service", "port", "protocol", "ip_family"],
    registers,
    async collect(): Promise<void> {
      const samples = await runInSlices(connectionCounts(tables));
      this.reset();
      for (const [labels, value] of samples) this.inc(labels, value);
    },
  });
}
