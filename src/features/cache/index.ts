import type { Feature } from "../../agent/feature.ts";
import { type Metric, register } from "../../agent/metric.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { Cache } from "./cache.ts";

const METRICS: readonly Metric<Tables>[] = [
  {
    name: "fairlead_xdp_packets_total",
    help: "Packets that were forwarded in the driver",
    read: ({ xdp_packets }) => Number(xdp_packets.get(0) ?? 0),
  },
  {
    name: "fairlead_fast_path_packets_total",
    help: "Packets that skipped the node's stack",
    read: ({ fast_packets }) => Number(fast_packets.get(0) ?? 0),
  },
];

export const cache: Feature = {
  metrics: METRICS,
  start(context) {
    register(context.registry, METRICS, context.datapath.loaded.tables);
    return [new Cache(context)];
  },
};
