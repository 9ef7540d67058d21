import { isLoopback } from "../model/address.ts";
import type { Endpoint, Family, ServicePort, SliceRecord } from "../model/records.ts";
import { type Backend, type BackendState, backendId } from "./plan.ts";

export interface Place {
  readonly nodeName: string;
  readonly zone: string;
}

/** What the map has room for. The name is there only to be shown. */
const MAX_NODE_NAME = 63;

type Test = (endpoint: Endpoint) => boolean;

const ready: Test = (endpoint) => endpoint.ready;
const draining: Test = (endpoint) => endpoint.serving && endpoint.terminating;

/** Hints count only if every ready endpoint has one, and one of them names this place. */
function hinted(
  endpoints: readonly Endpoint[],
  hints: "nodeHints" | "zoneHints",
  here: string,
): Test | undefined {
  const named: Test = (endpoint) => endpoint.ready && endpoint[hints].includes(here);
  return endpoints.some(named) && endpoints.every((e) => !e.ready || e[hints].length > 0) ? named : undefined;
}

/** A draining pod beats a refused connection, so those are the fallback, whatever their hints. */
function clusterSet(endpoints: readonly Endpoint[], place: Place): Test {
  if (!endpoints.some(ready)) return draining;
  return (
    hinted(endpoints, "nodeHints", place.nodeName) ?? hinted(endpoints, "zoneHints", place.zone) ?? ready
  );
}

/** Hints never apply, and the fallback does not depend on what other nodes have. */
function localSet(endpoints: readonly Endpoint[], place: Place): Test {
  const usable = endpoints.some((e) => e.nodeName === place.nodeName && e.ready) ? ready : draining;
  return (endpoint) => endpoint.nodeName === place.nodeName && usable(endpoint);
}

/** An endpoint can be in two slices while it moves. The healthier copy counts, in any order. */
function health(endpoint: Endpoint, place: Place): number {
  return (
    Number(endpoint.ready) * 8 +
    Number(draining(endpoint)) * 4 +
    Number(endpoint.serving) * 2 +
    Number(endpoint.nodeName === place.nodeName)
  );
}

function collect(
  slices: readonly SliceRecord[],
  family: Family,
  wanted: ServicePort,
  place: Place,
): Map<string, { endpoint: Endpoint; port: number }> {
  const found = new Map<string, { endpoint: Endpoint; port: number }>();
  for (const slice of slices) {
    const port = slice.ports.find((p) => p.name === wanted.name && p.protocol === wanted.protocol)?.port;
    if (slice.family !== family || port === undefined) continue;
    for (const endpoint of slice.endpoints) {
      if (isLoopback(endpoint.address)) continue;
      const id = backendId({ addr: endpoint.address, port });
      const twin = found.get(id)?.endpoint;
      if (!twin || health(endpoint, place) > health(twin, place)) found.set(id, { endpoint, port });
    }
  }
  return found;
}

function stateOf(endpoint: Endpoint): BackendState {
  if (endpoint.ready) return "ready";
  if (!endpoint.serving) return "down";
  return endpoint.terminating ? "terminating" : "serving";
}

/** Every backend of a Service's port, with the sets that it is in on this node. */
export function planBackends(
  slices: readonly SliceRecord[],
  family: Family,
  wanted: ServicePort,
  place: Place,
): Map<string, Backend> {
  const found = collect(slices, family, wanted, place);
  const endpoints = [...found.values()].map(({ endpoint }) => endpoint);
  const inCluster = clusterSet(endpoints, place);
  const inLocal = localSet(endpoints, place);
  const backends = new Map<string, Backend>();
  for (const [id, { endpoint, port }] of found) {
    backends.set(id, {
      state: stateOf(endpoint),
      node: endpoint.nodeName.slice(0, MAX_NODE_NAME),
      addr: endpoint.address,
      port,
      onThisNode: endpoint.nodeName === place.nodeName,
      inClusterSet: inCluster(endpoint),
      inLocalSet: inLocal(endpoint),
    });
  }
  return backends;
}
