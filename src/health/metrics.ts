import { Counter, Gauge, type Registry } from "prom-client";
import type { Tables } from "../datapath/tables.ts";

/** Fairlead's own metrics. They are read when they are asked for. */
export function addFairleadMetrics(registry: Registry, tables: Tables, pending: () => number): void {
  const registers = [registry];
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
