import { isLoopback } from "../model/address.ts";
import type { Endpoint, Family, ServicePort, SliceRecord } from "../model/records.ts";
import { type Backend, type BackendState, backendId } from "./plan.ts";

export interface Place {
  readonly nodeName: string;
  readonly zone: string;
}

/** The most that a backend's map entry holds. The node's name is stored only for display. */
export const MAX_NODE_NAME: number = 63;

type Test = (endpoint: Endpoint) => boolean;

const ready: Test = (endpoint) => endpoint.ready;
const draining: Test = (endpoint) => endpoint.serving && endpoint.terminating;

/**
 * As in kube-proxy, topology hints apply only if every ready endpoint has one, and one of them names this
 * node or zone.
 */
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

/** For policy Local: this node's ready endpoints, or else its draining ones. Topology hints never apply. */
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

/** A slice that has one of its Service's ports, and the port's number there. */
export interface Target {
  readonly slice: SliceRecord;
  readonly port: number;
}

/** Joins slices to a Service's ports, by family, name and protocol. */
export class Targets {
  readonly #byPort = new Map<string, Target[]>();
  readonly #slices: readonly SliceRecord[];

  constructor(slices: readonly SliceRecord[]) {
    this.#slices = slices;
    for (const slice of slices) {
      for (const { name, protocol, port } of slice.ports) {
        const key = `${slice.family} ${name}/${protocol}`;
        const targets = this.#byPort.get(key) ?? [];
        // If a slice names a port twice, the first counts.
        if (targets.at(-1)?.slice !== slice) targets.push({ slice, port });
        this.#byPort.set(key, targets);
      }
    }
  }

  /** Port ranges, whose number is 0, get every slice of the family. */
  of(family: Family, { name, protocol, port }: ServicePort): readonly Target[] {
    if (port === 0)
      return this.#slices.filter((slice) => slice.family === family).map((slice) => ({ slice, port }));
    return this.#byPort.get(`${family} ${name}/${protocol}`) ?? [];
  }

  /** Whether the family has endpoints, but none in a slice with this port, as when no pod has a named targetPort. */
  lack(family: Family, port: ServicePort): boolean {
    return (
      this.of(family, port).every(({ slice }) => slice.endpoints.length === 0) &&
      this.#slices.some((slice) => slice.family === family && slice.endpoints.length > 0)
    );
  }
}

/** By `backendId`. */
function endpointsOf(
  targets: readonly Target[],
  place: Place,
): Map<string, { endpoint: Endpoint; port: number }> {
  const found = new Map<string, { endpoint: Endpoint; port: number }>();
  for (const { slice, port } of targets) {
    for (const endpoint of slice.endpoints.filter(({ address }) => !isLoopback(address))) {
      const id = backendId({ addr: endpoint.address, port });
      const duplicate = found.get(id)?.endpoint;
      if (!duplicate || health(endpoint, place) > health(duplicate, place)) found.set(id, { endpoint, port });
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
export function planBackends(targets: readonly Target[], place: Place): Map<string, Backend> {
  const found = endpointsOf(targets, place);
  const endpoints = Array.from(found.values(), ({ endpoint }) => endpoint);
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
      pod: endpoint.pod,
      // Only the fields that a plan has are compared with the maps.
      group: undefined,
      joined: undefined,
    });
  }
  return backends;
}
