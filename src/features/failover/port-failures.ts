import { isDeepStrictEqual } from "node:util";
import type { SyncEvents } from "../../agent/events.ts";
import { type OwnerId, ownerId } from "../../agent/planner.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { objectKey } from "../../model/records.ts";
import { type Backend, backendId, type PortName, portId } from "../../plan/plan.ts";
import { each } from "../../time-slices.ts";
import type { PortEjection } from "./ejections.ts";
import { type Finding, planEjections } from "./plan.ts";
import type { Failures } from "./zones.ts";

/** What fails in each port. A Service is planned anew when that changes. */
export class PortFailures {
  readonly #events: SyncEvents;
  /** By `portId`. */
  #byPort = new Map<string, { owner: OwnerId; failures: Failures }>();

  constructor(events: SyncEvents) {
    this.#events = events;
  }

  of(name: PortName): Failures | undefined {
    return this.#byPort.size > 0 ? this.#byPort.get(portId(name))?.failures : undefined;
  }

  /** Takes all ports that may have a failing backend, and gives their ejections. */
  *update(
    ports: Iterable<StoredPort>,
    findingOf: (service: number, id: string, backend: Backend) => Finding | undefined,
  ): Generator<void, PortEjection[]> {
    const all: PortEjection[] = [];
    const [before, after] = [this.#byPort, new Map<string, { owner: OwnerId; failures: Failures }>()];
    for (const { id: service, name, backends, entry } of ports) {
      const failing: [Backend, Finding][] = [];
      const sizes = { cluster: entry?.standby ?? 0, local: 0 };
      yield* each(backends, ([id, backend]) => {
        const finding = findingOf(service, id, backend);
        if (finding) failing.push([backend, finding]);
        sizes.cluster += Number(backend.inClusterSet);
        sizes.local += Number(backend.inLocalSet);
      });
      yield;
      if (!name || failing.length === 0) continue;
      const ejections = planEjections(failing, sizes);
      const from = (set: "fromClusterSet" | "fromLocalSet"): Set<string> =>
        new Set(ejections.flatMap((ejection) => (ejection[set] ? backendId(ejection.backend) : [])));
      const ejected = { cluster: from("fromClusterSet"), local: from("fromLocalSet") };
      const failures = { failing: new Set(failing.map(([backend]) => backendId(backend))), ejected };
      after.set(portId(name), { owner: ownerId("Service", objectKey(name.namespace, name.name)), failures });
      for (const ejection of ejections) all.push({ ...ejection, service });
    }
    this.#byPort = after;
    for (const [port, { owner }] of [...before, ...after])
      if (!isDeepStrictEqual(before.get(port), after.get(port))) this.#events.emit("replan", owner);
    return all;
  }
}
