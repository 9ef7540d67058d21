export interface Limits {
  readonly maxFrontends: number;
  readonly maxBackends: number;
  readonly maxFlows: number;
  readonly maxAffinities: number;
}

export const DEFAULT_LIMITS: Limits = {
  maxFrontends: 262144,
  maxBackends: 524288,
  maxFlows: 262144,
  maxAffinities: 32768,
};

/** The share of a map from which commands warn. */
export const NEARLY_FULL = 0.9;

/** The limit that governs each map, and how many entries the map has for one of those. */
const SIZES: Readonly<Record<string, readonly [keyof Limits, number]>> = {
  fl_frontends: ["maxFrontends", 1],
  fl_services: ["maxFrontends", 1 / 2],
  fl_names: ["maxFrontends", 1 / 2],
  fl_connections: ["maxFrontends", 1 / 2],
  fl_ranges: ["maxFrontends", 1],
  fl_backends: ["maxBackends", 1],
  fl_slots: ["maxBackends", 1],
  fl_flows: ["maxFlows", 2],
  fl_recent_flows: ["maxFlows", 1],
  fl_affinity: ["maxAffinities", 1],
};

export function mapSizes(limits: Limits, cpus: number): Record<string, number> {
  const sized = Object.entries(SIZES).map(([map, [limit, factor]]) => [
    map,
    Math.ceil(limits[limit] * factor),
  ]);
  return { ...Object.fromEntries(sized), fl_scratch: cpus };
}

export function flagFor(map: string): string | undefined {
  const limit = SIZES[map]?.[0];
  return limit && `--${limit.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}
