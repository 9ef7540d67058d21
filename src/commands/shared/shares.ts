import type { Tables } from "../../datapath/maps/tables.ts";
import { ejectionOf } from "../../features/failover/view.ts";
import { type Backend, type BackendSet, backendId, isIn } from "../../plan/plan.ts";
import type { Port } from "./ports.ts";

function countSlots(tables: Tables, { id: service, entry }: Port, set: BackendSet): Map<string, number> {
  const counts = new Map<string, number>();
  for (let slot = 0; slot < (entry?.[`${set}Count`] ?? 0); slot++) {
    const endpoint = tables.slots.get({ service, set, slot });
    if (endpoint) counts.set(backendId(endpoint), (counts.get(backendId(endpoint)) ?? 0) + 1);
  }
  return counts;
}

/** Gives each backend's part of the new connections that this node's programs pick from the set, from 0 to 1. */
export function sharesOf(tables: Tables, port: Port, set: BackendSet): (backend: Backend) => number {
  const slots = port.entry?.weighted ? countSlots(tables, port, set) : undefined;
  const weights = new Map(
    port.backends
      .filter(
        (each) =>
          isIn(each, set) && !ejectionOf(tables, { service: port.id, endpoint: each })?.sets.includes(set),
      )
      .map((each) => [backendId(each), slots ? (slots.get(backendId(each)) ?? 0) : 1]),
  );
  const sum = [...weights.values()].reduce((a, b) => a + b, 0);
  return (backend) => (weights.get(backendId(backend)) ?? 0) / (sum || 1);
}

/** The set that serves the ClusterIP. */
export function usualSet({ frontends }: Port): BackendSet {
  return frontends[0]?.inside ?? "cluster";
}
