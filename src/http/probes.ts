import type { Health } from "../agent/health.ts";
import { type Handler, NOT_FOUND, text } from "./server.ts";

/** Paths that no other program answers, on a port that kube-proxy does not want. */
export const PROBE_PATHS = {
  live: "/fairlead/livez",
  ready: "/fairlead/readyz",
  /** Every Service has fitted the maps. */
  programmed: "/fairlead/programmed",
} as const;

export type Probes = Readonly<Record<keyof typeof PROBE_PATHS, boolean>>;

export function probesOf(health: Health): Probes {
  return { live: health.alive, ready: health.healthy, programmed: health.healthy && health.complete };
}

export function probeRoutes(read: () => Probes): Handler {
  return ({ path }) => {
    const name = (Object.keys(PROBE_PATHS) as (keyof Probes)[]).find((each) => PROBE_PATHS[each] === path);
    if (!name) return NOT_FOUND;
    return read()[name] ? text(200, "ok\n") : text(503, `not ${name}\n`);
  };
}
