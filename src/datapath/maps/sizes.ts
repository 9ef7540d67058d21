import type { BpfObject } from "../../native.ts";

export interface Limits {
  readonly maxFrontends: number;
  readonly maxBackends: number;
  readonly maxFlows: number;
  readonly maxAffinities: number;
  readonly maxMaglevTables: number;
}

export const DEFAULT_LIMITS: Limits = {
  maxFrontends: 262144,
  maxBackends: 524288,
  maxFlows: 262144,
  maxAffinities: 32768,
  maxMaglevTables: 4096,
};

/** `status` and `doctor` warn of a map that is at least this full. */
export const NEARLY_FULL = 0.9;

/** The limit that sizes each map, and the factor from that limit to the map's entries. */
const SIZES: Readonly<Record<string, readonly [keyof Limits, number]>> = {
  fl_frontends: ["maxFrontends", 1],
  fl_services: ["maxFrontends", 1 / 2],
  fl_names: ["maxFrontends", 1 / 2],
  fl_connections: ["maxFrontends", 1 / 2],
  fl_ranges: ["maxFrontends", 1],
  fl_ext_ranges: ["maxFrontends", 1],
  fl_port_ranges: ["maxFrontends", 1],
  fl_cluster_ips: ["maxFrontends", 1],
  fl_backends: ["maxBackends", 1],
  fl_slots: ["maxBackends", 1],
  fl_load_counts: ["maxBackends", 1 / 8],
  fl_load_flows: ["maxFlows", 1 / 2],
  fl_attempts: ["maxBackends", 1 / 8],
  fl_ejected: ["maxBackends", 1 / 16],
  fl_maglev: ["maxMaglevTables", 16],
  fl_affinity: ["maxAffinities", 1],
};

/** Each CPU keeps up to 128 free entries of an LRU map to itself, and a map without them evicts live ones. */
const LRU_ENTRIES_PER_CPU = 256;
const TURNS = 8192;

function mapSizes(limits: Limits, cpus: number): Record<string, number> {
  const sized = Object.entries(SIZES).map(([map, [limit, factor]]) => [
    map,
    Math.ceil(limits[limit] * factor),
  ]);
  return {
    ...Object.fromEntries(sized),
    fl_affinity: Math.max(limits.maxAffinities, LRU_ENTRIES_PER_CPU * cpus),
    fl_turns: Math.max(TURNS, LRU_ENTRIES_PER_CPU * cpus),
    fl_udp_flows: Math.max(Math.ceil(limits.maxFlows / 16), LRU_ENTRIES_PER_CPU * cpus),
    fl_udp_streams: Math.max(Math.ceil(limits.maxFlows / 4), LRU_ENTRIES_PER_CPU * cpus),
  };
}

/** For an object that is not loaded yet. */
export function resizeMaps(object: BpfObject, limits: Limits, cpus: number): void {
  const sizes = mapSizes(limits, cpus);
  for (const { name } of object.maps()) if (sizes[name]) object.resize(name, sizes[name]);
}

export function flagFor(map: string): string | undefined {
  const limit = SIZES[map]?.[0];
  return limit && `--${limit.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
}
