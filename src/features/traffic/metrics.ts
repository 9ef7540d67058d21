import type { FeatureContext } from "../../agent/feature.ts";
import { type Metric, register, type Sample } from "../../agent/metric.ts";
import { connectionCounter } from "../../datapath/counts.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import type { Nftables } from "../../native-nftables.ts";
import type { PortName } from "../../plan/plan.ts";
import { runInSlices } from "../../time-slices.ts";
import { type Counts, FAILURES, portsWithTraffic, readCounts } from "./counts.ts";
import { HANDSHAKE_BOUNDS, wholePort } from "./maps.ts";

type Labels = Sample[0];

interface Source {
  readonly tables: Tables;
  readonly nftables: Nftables;
  readonly portsInUse: () => Promise<PortInUse[]>;
}

interface PortInUse {
  readonly labels: Labels;
  readonly counts: Counts;
  readonly buckets: readonly number[];
}

const LABELS = ["namespace", "service", "port", "protocol", "ip_family"];

function labelsOf({ namespace, name, port, protocol, ipVersion }: PortName): Labels {
  return { namespace, service: name, port, protocol, ip_family: `IPv${ipVersion}` };
}

function* connectionCounts({ tables, nftables }: Source): Generator<void, Sample[]> {
  const connectionsOf = connectionCounter(tables, nftables);
  const samples: Sample[] = [];
  for (const [id, name] of tables.names.entries()) {
    if (name.owner === "service") samples.push([labelsOf(name), connectionsOf(id)]);
    yield;
  }
  return samples;
}

/** The Service ports that have had traffic. */
function* readPortsInUse(tables: Tables): Generator<void, PortInUse[]> {
  const ports: PortInUse[] = [];
  for (const service of yield* portsWithTraffic(tables)) {
    const [name, { id }] = [tables.names.get(service), wholePort(service)];
    const buckets = Array.from(tables.traffic.get(id)?.handshakes ?? [], Number);
    if (name?.owner === "service")
      ports.push({ labels: labelsOf(name), counts: readCounts(tables, id), buckets });
    yield;
  }
  return ports;
}

function histogram({ labels, counts, buckets }: PortInUse): Sample[] {
  let total = 0;
  const cumulative = [...HANDSHAKE_BOUNDS, "+Inf"].map((bound, i): Sample => {
    total += buckets[i] ?? 0;
    return [{ ...labels, le: String(bound) }, total, "_bucket"];
  });
  return [...cumulative, [labels, counts.handshakeSeconds, "_sum"], [labels, total, "_count"]];
}

function byLabel(label: string, fields: readonly (keyof Counts)[]): Pick<Metric<Source>, "labels" | "read"> {
  return {
    labels: [...LABELS, label],
    read: async ({ portsInUse }) =>
      (await portsInUse()).flatMap(({ labels, counts }) =>
        fields.map((field): Sample => [{ ...labels, [label]: field }, counts[field]]),
      ),
  };
}

export const METRICS: readonly Metric<Source>[] = [
  {
    name: "fairlead_service_connections_total",
    help: "Clients that this node gave a backend. This and the next three need --service-metrics",
    labels: LABELS,
    read: (source) => runInSlices(connectionCounts(source)),
  },
  {
    name: "fairlead_service_failures_total",
    help: "New connections that failed: refused, timeout, no_backend or denied",
    ...byLabel("reason", FAILURES),
  },
  {
    name: "fairlead_service_handshake_seconds",
    type: "histogram",
    help: "A histogram of the time from SYN to SYN-ACK",
    labels: LABELS,
    read: async ({ portsInUse }) =>
      (await portsInUse()).filter(({ labels }) => labels.protocol === "tcp").flatMap(histogram),
  },
  {
    name: "fairlead_service_bytes_total",
    help: "Bytes of payload that were sent to backends, and received from them",
    ...byLabel("direction", ["sent", "received"]),
  },
];

export function addMetrics({ registry, datapath: { loaded, table } }: FeatureContext): void {
  // The metrics of one scrape are read at once, and share this.
  let reading: Promise<PortInUse[]> | undefined;
  const portsInUse = (): Promise<PortInUse[]> => {
    reading ??= runInSlices(readPortsInUse(loaded.tables)).finally(() => {
      reading = undefined;
    });
    return reading;
  };
  register(registry, METRICS, { tables: loaded.tables, nftables: table.nftables, portsInUse });
}
