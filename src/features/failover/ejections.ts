import { now } from "../../clock.ts";
import type { BackendKey, Layout } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { backendId } from "../../plan/plan.ts";
import { each } from "../../time-slices.ts";
import type { Ejection } from "./plan.ts";

export interface PortEjection extends Ejection {
  readonly service: number;
}

export function backendKeyId({ service, endpoint }: BackendKey): string {
  return `${service} ${backendId(endpoint)}`;
}

/** The entries that have not lapsed. */
export function currentEjections({ ejected }: Tables): Layout["ejected"][] {
  return [...ejected.entries()].filter(([, { until }]) => until > now());
}

/** Makes fl_ejected hold these and no others. Backends return first, so that too many are never out. */
export function* writeEjections(
  { ejected }: Tables,
  ejections: readonly PortEjection[],
  onAdded: (ejection: PortEjection) => void,
): Generator<void> {
  const stored = new Map<string, Layout["ejected"]>();
  const wanted = new Map<string, PortEjection>();
  yield* each(ejected.entries(), (entry) => stored.set(backendKeyId(entry[0]), entry));
  yield* each(ejections, (one) => wanted.set(backendKeyId({ ...one, endpoint: one.backend }), one));
  for (const [id, [key]] of stored) if (!wanted.has(id)) yield ejected.delete(key);
  for (const [id, ejection] of wanted) {
    const { service, backend, ...entry } = ejection;
    const key = { service, endpoint: backend };
    if (!ejected.holds(key, entry)) ejected.set(key, entry);
    if (stored.get(id)?.[1].since !== entry.since) onAdded(ejection);
    yield;
  }
}
