import { dateOf, now } from "../../clock.ts";
import type { BackendKey } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import type { BackendSet } from "../../plan/plan.ts";
import type { EjectionEntry } from "./maps.ts";
import { CAUSES, type Cause } from "./plan.ts";

export interface EjectionView {
  readonly cause: Cause;
  readonly since: string;
  /** When it lapses, unless the agent's next probe fails too. */
  readonly until: string;
  readonly sets: readonly BackendSet[];
}

function viewOf({ cause, since, until, fromClusterSet, fromLocalSet }: EjectionEntry): EjectionView {
  const sets: BackendSet[] = [];
  if (fromClusterSet) sets.push("cluster");
  if (fromLocalSet) sets.push("local");
  return { cause, since: dateOf(since).toISOString(), until: dateOf(until).toISOString(), sets };
}

/** Null if the backend is not out. */
export function ejectionOf({ ejected }: Tables, key: BackendKey): EjectionView | null {
  const entry = ejected.get(key);
  return entry && entry.until > now() ? viewOf(entry) : null;
}

export function describeEjection({ cause, since }: EjectionView): string {
  return `out since ${since.replace(/\.\d+/, "")}: ${CAUSES[cause]}`;
}
