/** Times are tenths of a second on the monotonic clock, as in a backend's `joined`. */
import type { Backend, PortPlan } from "../../plan/plan.ts";

/** From one tenth to all of a share. */
const STEPS = 9;
/** As `joined`, for a backend that is ready but withheld. */
const NOT_YET = 0xffff_ffff;

export interface Ramp {
  readonly now: number;
  readonly duration: number;
  /** Undefined if the maps do not have the port yet. */
  readonly stored: ReadonlyMap<string, Backend> | undefined;
  /** Whether the agent has just started, and so cannot know since when a backend has been ready. */
  readonly isFirstView: boolean;
}

/** Undefined for a backend that is warm. */
function joinedAt(id: string, { pod }: Backend, { now, stored, isFirstView }: Ramp): number | undefined {
  const before = stored?.get(id);
  const isSamePod = !pod || !before?.pod || pod === before.pod;
  if (before?.state === "ready" && isSamePod) return before.joined === NOT_YET ? now : before.joined;
  return stored && !isFirstView ? now : undefined;
}

/** Gives the plan with its cold backends' shares cut, and when the next of them grows. */
export function withSlowStart(port: PortPlan, ramp: Ramp): { port: PortPlan; nextStep: number } {
  const [backends, fractions] = [new Map(port.backends), new Map<string, number>()];
  let nextStep = Infinity;
  for (const [id, backend] of port.backends) {
    if (backend.state !== "ready") continue;
    const isWithheld = port.withheld?.cluster.has(id) || port.withheld?.local.has(id);
    const joined = isWithheld ? NOT_YET : joinedAt(id, backend, ramp);
    if (joined === undefined || ramp.now >= joined + ramp.duration) continue;
    const step = Math.max(0, Math.floor((STEPS * (ramp.now - joined)) / ramp.duration));
    backends.set(id, { ...backend, joined });
    fractions.set(id, (1 + step) / (1 + STEPS));
    if (!isWithheld) nextStep = Math.min(nextStep, joined + Math.ceil(((step + 1) * ramp.duration) / STEPS));
  }
  return { port: fractions.size > 0 ? { ...port, backends, fractions } : port, nextStep };
}
