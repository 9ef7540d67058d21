import { Counter, exponentialBuckets, Gauge, Histogram, Registry } from "prom-client";
import type { Tables } from "../datapath/tables.ts";
import { FAMILIES } from "../model/address.ts";

export class Metrics {
  readonly registry: Registry = new Registry();
  readonly #syncDuration = new Histogram({
    name: "kubeproxy_sync_proxy_rules_duration_seconds",
    help: "Time taken to bring the maps up to date, in seconds",
    labelNames: ["ip_family"],
    buckets: exponentialBuckets(0.001, 2, 15),
    registers: [this.registry],
  });

  /** One round serves both families, so it counts for each. */
  synced(seconds: number): void {
    for (const family of FAMILIES) this.#syncDuration.observe({ ip_family: family }, seconds);
  }

  /** Adds the figures that are read when they are asked for. */
  watch(tables: Tables, pending: () => number): void {
    const registers = [this.registry];
    new Gauge({
      name: "fairlead_pending_updates",
      help: "Changes that the agent has seen and that are not in the kernel yet",
      registers,
      collect(): void {
        this.set(pending());
      },
    });
    new Counter({
      name: "fairlead_drops_total",
      help: "Packets and connections that were dropped or refused, by reason",
      labelNames: ["reason"],
      registers,
      collect(): void {
        this.reset();
        for (const [reason, count] of tables.drops.entries()) this.inc({ reason }, Number(count));
      },
    });
  }
}
