import { Counter, exponentialBuckets, Gauge, Histogram, linearBuckets, type Registry } from "prom-client";
import type { SyncEvents } from "../agent/events.ts";
import type { Health } from "../agent/health.ts";
import { type OwnerId, ownerId } from "../agent/planner.ts";
import { FAMILIES } from "../model/address.ts";
import type { Family, SliceRecord } from "../model/records.ts";
import type { Change } from "../model/store.ts";
import type { Frontend, Plan } from "../plan/plan.ts";

/** kube-proxy's metrics that do not depend on its mode, under its names, labels and buckets. */

const labelNames = ["ip_family"] as const;
const SYNC_BUCKETS: number[] = exponentialBuckets(0.001, 2, 15);
const PROGRAMMING_BUCKETS: number[] = [
  ...linearBuckets(0, 0.25, 3),
  ...linearBuckets(1, 1, 59),
  ...linearBuckets(60, 5, 12),
  ...linearBuckets(120, 30, 7),
];

/** One round serves both families, so it counts for each. */
function rounds(registers: Registry[], events: SyncEvents, health: Health): void {
  const histogram = (name: string, help: string): Histogram<"ip_family"> =>
    new Histogram({
      name: `kubeproxy_${name}_duration_seconds`,
      help,
      labelNames,
      buckets: SYNC_BUCKETS,
      registers,
    });
  const all = histogram("sync_proxy_rules", "Time taken to bring the maps up to date");
  const full = histogram("sync_full_proxy_rules", "Time taken by rounds that cover every Service");
  const partial = histogram("sync_partial_proxy_rules", "Time taken by rounds that cover only what changed");
  events.on("roundEnd", (round) => {
    for (const ip_family of FAMILIES) {
      all.observe({ ip_family }, round.seconds);
      (round.full ? full : partial).observe({ ip_family }, round.seconds);
    }
  });

  const timestamp = (name: string, help: string, read: () => Date | undefined): Gauge =>
    new Gauge({
      name: `kubeproxy_sync_proxy_rules_${name}_timestamp_seconds`,
      help,
      labelNames,
      registers,
      collect(): void {
        for (const ip_family of FAMILIES) this.set({ ip_family }, (read()?.getTime() ?? 0) / 1000);
      },
    });
  timestamp("last", "When the maps were last up to date", () => health.lastComplete);
  timestamp("last_queued", "When a change last arrived", () => health.lastQueued);

  const reconciler = histogram("conntrack_reconciler_sync", "Always empty: flows need no scan");
  const name = "kubeproxy_conntrack_reconciler_deleted_entries_total";
  const deleted = new Counter({ name, help: "Always 0: flows need no scan", labelNames, registers });
  for (const ip_family of FAMILIES) {
    reconciler.zero({ ip_family });
    deleted.inc({ ip_family }, 0);
  }
}

function changes(registers: Registry[], events: SyncEvents, kind: Change["kind"], word: string): void {
  const prefix = `kubeproxy_sync_proxy_rules_${word}_changes`;
  const total = new Counter({ name: `${prefix}_total`, help: `${kind} changes seen`, registers });
  const pending = new Gauge({
    name: `${prefix}_pending`,
    help: `${kind} changes that wait for a round`,
    registers,
  });
  events.on("change", (change) => {
    if (change.kind !== kind) return;
    total.inc();
    pending.inc();
  });
  events.on("roundStart", () => pending.set(0));
}

type Trigger = Pick<SliceRecord, "family" | "triggered">;

/** From the change that a slice says it was written for, to the end of the update that programmed it. */
function programming(registers: Registry[], events: SyncEvents): void {
  const histogram = new Histogram({
    name: "kubeproxy_network_programming_duration_seconds",
    help: "Time from a change of a Pod or Service to its being in the maps",
    labelNames,
    buckets: PROGRAMMING_BUCKETS,
    registers,
  });
  // An older change was not waiting for this process.
  const started = Date.now();
  const waiting = new Map<OwnerId, Trigger[]>();
  const inUpdate = new Map<OwnerId, Trigger[]>();
  events.on("change", ({ kind, before, after }) => {
    if (kind !== "EndpointSlice" || !after || after.triggered <= started) return;
    if (after.triggered === before?.triggered) return;
    const owner = ownerId("Service", after.service);
    waiting.set(owner, [...(waiting.get(owner) ?? []), { family: after.family, triggered: after.triggered }]);
  });
  events.on("updateStart", (owner) => {
    inUpdate.set(owner, waiting.get(owner) ?? []);
    waiting.delete(owner);
  });
  events.on("updateEnd", (owner) => {
    for (const { family, triggered } of inUpdate.get(owner) ?? [])
      histogram.observe({ ip_family: family }, (Date.now() - triggered) / 1000);
    inUpdate.delete(owner);
  });
}

type NoLocalEndpoints = { ip_family: Family; traffic_policy: "internal" | "external" };

/** The ports that have backends, and a Local policy that finds none of them here. */
function portsWithoutLocalEndpoints(plan: Plan | undefined): NoLocalEndpoints[] {
  const isLocal = (frontend: Frontend): boolean => frontend.outside === "local";
  const ports = (plan?.ports ?? []).filter(({ frontends }) => frontends.some(isLocal));
  return ports.flatMap(({ name, frontends, backends }): NoLocalEndpoints[] => {
    const local = frontends.filter(isLocal);
    const all = [...backends.values()];
    if (all.some((backend) => backend.inLocalSet) || !all.some((backend) => backend.inClusterSet)) return [];
    const policies = new Set(local.map(({ kind }) => (kind === "cluster_ip" ? "internal" : "external")));
    return [...policies].map((traffic_policy) => ({
      ip_family: name.ipVersion === 4 ? "IPv4" : "IPv6",
      traffic_policy,
    }));
  });
}

function noLocalEndpoints(registers: Registry[], events: SyncEvents): void {
  const byOwner = new Map<OwnerId, NoLocalEndpoints[]>();
  events.on("planned", (owner, plan) => {
    const ports = portsWithoutLocalEndpoints(plan);
    if (ports.length > 0) byOwner.set(owner, ports);
    else byOwner.delete(owner);
  });
  new Gauge({
    name: "kubeproxy_sync_proxy_rules_no_local_endpoints_total",
    help: "Service ports with a Local traffic policy and no backend on this node",
    labelNames: ["ip_family", "traffic_policy"],
    registers,
    collect(): void {
      for (const ip_family of FAMILIES) {
        for (const traffic_policy of ["internal", "external"]) this.set({ ip_family, traffic_policy }, 0);
      }
      for (const labels of [...byOwner.values()].flat()) this.inc(labels);
    },
  });
}

export function addKubeProxyMetrics(registry: Registry, events: SyncEvents, health: Health): void {
  const registers = [registry];
  rounds(registers, events, health);
  changes(registers, events, "Service", "service");
  changes(registers, events, "EndpointSlice", "endpoint");
  programming(registers, events);
  noLocalEndpoints(registers, events);
}
