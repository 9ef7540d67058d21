import { readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { Counter, Gauge, Histogram, type Registry } from "prom-client";
import type { ApiClient } from "../sources/api/client.ts";

function fromProc(file: string, pattern: RegExp): number {
  return Number(pattern.exec(readFileSync(`/proc/self/${file}`, "utf8"))?.[1]);
}

/** What dashboards expect of any Kubernetes component. The library's own set wakes the process every 10 ms. */
export function addProcessMetrics(registry: Registry): void {
  const registers = [registry];
  const gauge = (name: string, help: string, read: () => number): Gauge =>
    new Gauge({
      name: `process_${name}`,
      help,
      registers,
      collect(): void {
        this.set(read());
      },
    });
  gauge("resident_memory_bytes", "Resident memory", () => process.memoryUsage.rss());
  gauge("virtual_memory_bytes", "Virtual memory", () => fromProc("status", /^VmSize:\s*(\d+)/m) * 1024);
  gauge("open_fds", "Open file descriptors", () => readdirSync("/proc/self/fd").length - 1);
  gauge("max_fds", "The limit on file descriptors", () => fromProc("limits", /^Max open files\s*(\d+)/m));
  gauge("start_time_seconds", "When the process started", () => performance.timeOrigin / 1000);
  new Counter({
    name: "process_cpu_seconds_total",
    help: "User and system CPU time",
    registers,
    collect(): void {
      const { user, system } = process.cpuUsage();
      this.reset();
      this.inc((user + system) / 1e6);
    },
  });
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
