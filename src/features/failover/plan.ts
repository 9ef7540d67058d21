import type { Backend, BackendSet } from "../../plan/plan.ts";

export type Cause = "silent" | "refused" | "dead_node";

/** Each ends a sentence that begins "The backend was taken out, since". */
export const CAUSES: Readonly<Record<Cause, string>> = {
  silent: "it does not answer, and another backend does",
  refused: "it refuses connections",
  dead_node: "its node does not answer",
};

/** What the probes found. The times are nanoseconds on the monotonic clock. */
export interface Finding {
  readonly cause: Cause;
  readonly since: bigint;
  readonly until: bigint;
  /** The backend has failed a later check too, so the fault is no short one, and UDP flows move. */
  readonly lasting: boolean;
}

export interface Ejection extends Finding {
  readonly backend: Backend;
  readonly fromClusterSet: boolean;
  readonly fromLocalSet: boolean;
}

/** Half of a set, rounded up, and never its last backend. */
function mostEjected(size: number): number {
  return Math.max(0, Math.min(Math.ceil(size / 2), size - 1));
}

/**
 * Which of a port's failing backends leave which set. Where there are too many, the first to fail go, so that the
 * choice holds still.
 */
export function planEjections(
  failing: readonly (readonly [Backend, Finding])[],
  sizes: Readonly<Record<BackendSet, number>>,
): Ejection[] {
  const room = { cluster: mostEjected(sizes.cluster), local: mostEjected(sizes.local) };
  return failing
    .toSorted(([, a], [, b]) => Number(a.since - b.since))
    .map(([backend, { cause, since, until, lasting }]) => ({
      backend,
      cause,
      since,
      until,
      lasting,
      fromClusterSet: backend.inClusterSet && room.cluster-- > 0,
      fromLocalSet: backend.inLocalSet && room.local-- > 0,
    }))
    .filter(({ fromClusterSet, fromLocalSet }) => fromClusterSet || fromLocalSet);
}
