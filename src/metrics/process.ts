import { basename } from "node:path";
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { ApiClient } from "../sources/api/client.ts";
import { collectedIn } from "./collected.ts";

const HOUR_MS = 3_600_000;
const AS_IN_GO = /^process_(start_time_seconds|(resident|virtual)_memory_bytes|(open|max)_fds)$/;

/** The `process_*` metrics that dashboards expect of any Kubernetes component, and none of Node's own. */
export function addProcessMetrics(registry: Registry, lostLines: () => number): void {
  const defaults = new Registry();
  // The library cannot leave out its event loop monitor, which by default wakes the process every 10 ms.
  collectDefaultMetrics({ register: defaults, eventLoopMonitoringPrecision: HOUR_MS });
  for (const { name } of defaults.getMetricsAsArray()) {
    const metric = defaults.getSingleMetric(name);
    if (metric && AS_IN_GO.test(name)) registry.registerMetric(metric);
  }
  const add = collectedIn(registry);
  // The library's counter of this name moves only while its other CPU counters are collected too.
  add("process_cpu_seconds_total", "User and system CPU time", [], () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  add("fairlead_log_lines_lost_total", "Log lines that standard output did not take", [], lostLines);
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
  const up = new Gauge({
    name: "fairlead_api_up",
    help: "Whether the API server accepted the last list or watch of a resource",
    labelNames: ["resource"],
    registers,
  });
  client.onAnswer = ({ method = "GET", path }, status, seconds) => {
    if (method === "GET") up.set({ resource: basename(path) }, Number(status === 200));
    requests.inc({ code: status ?? "<error>", host, method });
    durations.observe({ host, verb: method }, seconds);
  };
}
