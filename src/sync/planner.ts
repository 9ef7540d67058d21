import { type NodeRecord, objectKey } from "../model/records.ts";
import type { Change, Store } from "../model/store.ts";
import { planHostPorts } from "../plan/host-ports.ts";
import type { Plan } from "../plan/plan.ts";
import { planService } from "../plan/service.ts";

export interface PlanOptions {
  readonly nodeName: string;
  readonly externalIpCidrs: readonly string[] | undefined;
}

/** A Service or a Pod: what gets planned as one piece. */
export type OwnerId = `${"Service" | "Pod"} ${string}`;

export function nodeOf(store: Store, nodeName: string): NodeRecord | undefined {
  return store.all("Node").get(objectKey("", nodeName));
}

export function allOwners(store: Store): OwnerId[] {
  return (["Service", "Pod"] as const).flatMap((kind) =>
    Array.from(store.all(kind).keys(), (key): OwnerId => `${kind} ${key}`),
  );
}

/** The owners whose plan a change may alter. */
export function affectedBy(change: Change, store: Store): OwnerId[] {
  if (change.kind === "EndpointSlice") {
    return [change.before, change.after].flatMap((slice): OwnerId[] =>
      slice ? [`Service ${slice.service}`] : [],
    );
  }
  if (change.kind !== "Node") return [`${change.kind} ${change.key}`];
  const { before, after } = change;
  return before?.zone === after?.zone && before?.addresses.join() === after?.addresses.join()
    ? []
    : allOwners(store);
}

/** Undefined if the owner is gone. */
export function planOwner(owner: OwnerId, store: Store, options: PlanOptions): Plan | undefined {
  const key = owner.slice(owner.indexOf(" ") + 1);
  if (owner.startsWith("Pod ")) {
    const pod = store.all("Pod").get(key);
    return pod && planHostPorts(pod);
  }
  const service = store.all("Service").get(key);
  const node = nodeOf(store, options.nodeName);
  const context = { ...options, zone: node?.zone ?? "", nodeAddresses: node?.addresses ?? [] };
  return service && planService(service, store.slicesOf(key), context);
}
