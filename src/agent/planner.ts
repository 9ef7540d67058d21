import { type NodeRecord, objectKey, type ServiceRecord } from "../model/records.ts";
import type { Change, Store } from "../model/store.ts";
import { joined } from "../model/text.ts";
import type { Annotation } from "../plan/annotations.ts";
import type { Place } from "../plan/backends.ts";
import { planHostPorts } from "../plan/host-ports.ts";
import type { Backend, Owner, Plan, PortName } from "../plan/plan.ts";
import { planService } from "../plan/service.ts";
import { shareOut } from "../plan/shares.ts";
import type { SyncOptions } from "./options.ts";

/** A Service or a Pod: what gets planned as one piece. */
export type OwnerId = `${"Service" | "Pod"} ${string}`;

export function ownerId(kind: Owner["kind"], key: string): OwnerId {
  return joined(kind, " ", key) as OwnerId;
}

export function splitOwnerId(id: OwnerId): [kind: Owner["kind"], key: string] {
  const space = id.indexOf(" ");
  return [id.slice(0, space) as Owner["kind"], id.slice(space + 1)];
}

export function nodeOf(store: Store, { nodeName, nodeIP }: SyncOptions): NodeRecord | undefined {
  const node = store.all("Node").get(objectKey("", nodeName));
  if (!node || !nodeIP) return node;
  return { ...node, addresses: [nodeIP, ...node.addresses] };
}

export function allOwners(store: Store): OwnerId[] {
  return (["Service", "Pod"] as const).flatMap((kind) =>
    Array.from(store.all(kind).keys(), (key) => ownerId(kind, key)),
  );
}

export function withPortRanges(store: Store): OwnerId[] {
  return Array.from(store.withPortRanges, (key) => ownerId("Service", key));
}

/** The owners whose plan a change may alter. */
export function affectedBy(change: Change, store: Store): OwnerId[] | "all" {
  // A first list has many Nodes, and its end marks those Services once.
  if (change.kind === "NodeAddresses") return store.isListed(change.kind) ? withPortRanges(store) : [];
  if (change.kind === "EndpointSlice") {
    return [change.before, change.after].flatMap((slice): OwnerId[] =>
      slice ? [`Service ${slice.service}`] : [],
    );
  }
  if (change.kind === "ServiceCIDR" || change.kind === "NodeSummary") return [];
  if (change.kind !== "Node") return [`${change.kind} ${change.key}`];
  const { before, after } = change;
  return before?.zone === after?.zone && before?.addresses.join() === after?.addresses.join() ? [] : "all";
}

/** What a plan needs beside the records. */
export interface KernelView {
  /** Whether a device of the node has the address. */
  holds(address: string): boolean;
  hasPortRanges(address: string): boolean;
  /** What the maps hold, if they have the port. */
  backendsOf(port: PortName): ReadonlyMap<string, Backend> | undefined;
}

export interface ServiceInputs {
  readonly service: ServiceRecord;
  readonly place: Place;
  readonly kernel: KernelView | undefined;
}

/** A feature's change to a Service's plan, for what an annotation's text alone does not decide. */
export type Refinement = (plan: Plan, inputs: ServiceInputs) => Plan;

export interface PlanInputs {
  readonly store: Store;
  readonly options: SyncOptions;
  readonly kernel?: KernelView;
  readonly annotations?: readonly Annotation[];
  readonly refinements?: readonly Refinement[];
}

/** Undefined if the owner is gone, or is another proxy's. */
export function planOwner(
  owner: OwnerId,
  { store, options, kernel, annotations, refinements = [] }: PlanInputs,
): Plan | undefined {
  const [kind, key] = splitOwnerId(owner);
  if (kind === "Pod") {
    const pod = store.all("Pod").get(key);
    return pod && planHostPorts(pod);
  }
  const service = store.all("Service").get(key);
  if (!service || service.otherProxy) return undefined;
  const node = nodeOf(store, options);
  const { nodeName, allowExternalIps, externalIpCidrs } = options;
  const nodeAddresses = node?.addresses ?? [];
  const isNodeAddress = (address: string): boolean | undefined => {
    // In a cluster, a Node that has been deleted no longer tells its own addresses from VIPs.
    const isOwn =
      node || options.manifests !== undefined ? nodeAddresses.includes(address) : kernel?.holds(address);
    // Until the Nodes are listed, what an earlier list showed stands.
    return isOwn || (store.isNodeAddress(address) ?? (kernel?.hasPortRanges(address) ? false : undefined));
  };
  const context = {
    nodeName,
    allowExternalIps,
    externalIpCidrs,
    zone: node?.zone ?? "",
    nodeAddresses,
    isNodeAddress,
    annotations,
  };
  let plan = planService(service, store.slicesOf(key), context);
  for (const refine of refinements)
    if (!plan.refused) plan = refine(plan, { service, place: context, kernel });
  const ports = shareOut(plan.ports);
  return ports === plan.ports ? plan : { ...plan, ports };
}

/** What cannot work for want of the Node or one of its fields. Manifests need no Node unless an option does. */
export function nodeProblems(node: NodeRecord | undefined, options: SyncOptions): string[] {
  const primary = options.nodePortAddresses.includes("primary");
  const cidrs = options.podDetection.by === "node-cidrs";
  if (!node && (primary || cidrs || options.manifests === undefined)) {
    return [
      `No Node is named ${options.nodeName}, so nothing counts as this node's. Set --hostname-override to its name.`,
    ];
  }
  return [
    ...(primary && node?.addresses.length === 0
      ? ["The Node has no address, so NodePorts have no primary one. Set --nodeport-addresses."]
      : []),
    ...(cidrs && node?.podCIDRs.length === 0
      ? ["The Node has no podCIDR, so no client counts as a pod. Use another --detect-local-mode."]
      : []),
  ];
}
