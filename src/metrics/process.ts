import { basename } from "node:path";
import { Counter, collectDefaultMetrics, Histogram, Registry } from "prom-client";
import { type Metric, register } from "../agent/metric.ts";
import type { ApiClient } from "../sources/api/client.ts";

const HOUR_MS = 3_600_000;
const AS_IN_GO = /^process_(start_time_seconds|(resident|virtual)_memory_bytes|(open|max)_fds)$/;

/** The library's counter of this name moves only while its other CPU counters are collected too. */
const CPU_TIME: Metric<unknown> = {
  name: "process_cpu_seconds_total",
  help: "User and system CPU time",
  read: () => Object.values(process.cpuUsage()).reduce((sum, micros) => sum + micros) / 1e6,
};

export const LOST_LINES: Metric<() => number> = {
  name: "fairlead_log_lines_lost_total",
  help: "Log lines lost to a full disk, or to a reader that is gone or 1 MiB behind",
  read: (lostLines) => lostLines(),
};

export const API_UP: Metric<ReadonlyMap<string, boolean>> = {
  name: "fairlead_api_up",
  help: "1 if the API server accepted the last list or watch",
  labels: ["resource"],
  read: (up) => Array.from(up, ([resource, accepted]) => [{ resource }, Number(accepted)]),
};

/** The `process_*` metrics that dashboards expect of any Kubernetes component, and none of Node's own. */
export function addProcessMetrics(registry: Registry, lostLines: () => number): void {
  const defaults = new Registry();
  // The library cannot leave out its event loop monitor, which by default wakes the process every 10 ms.
  collectDefaultMetrics({ register: defaults, eventLoopMonitoringPrecision: HOUR_MS });
  for (const { name } of defaults.getMetricsAsArray()) {
    const metric = defaults.getSingleMetric(name);
    if (metric && AS_IN_GO.test(name)) registry.registerMetric(metric);
  }
  register(registry, [CPU_TIME, LOST_LINES], lostLines);
}

export function addClientMetrics(registry: Registry, client: ApiClient): void {
  const registers = [registry];
  const { host } = new URL(client.server);
  const requests = new Counter({
    name: "rest_client_requests_total",
    help: "Requests to the API server",
    labelNames: ["code", "host", "method"],
    registers,
  });
  const durations = new Histogram({
    name: "rest_client_request_duration_seconds",
    help: "Time until the API server began to answer",
    labelNames: ["host", "verb"],
    buckets: [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60],
    registers,
  });
  const up = new Map<string, boolean>();
  register(registry, [API_UP], up);
  client.onAnswer = ({ method = "GET", path }, status, seconds) => {
    if (method === "GET") up.set(basename(path), status === 200);
    requests.inc({ code: status ?? "<error>", host, method });
    durations.observe({ host, verb: method }, seconds);
  };
}
