/** The small records that are cut from API objects. Addresses are in `canonical` form. */
import { joined } from "./text.ts";

/** The one empty list that records share. */
export const NONE: readonly never[] = Object.freeze([]);

export type Family = "IPv4" | "IPv6";
export type Protocol = "TCP" | "UDP" | "SCTP";

export interface ObjectRecord {
  readonly namespace: string;
  readonly name: string;
  /** Empty for a manifest without one. */
  readonly uid: string;
  /** Creation time in milliseconds since the epoch, or 0 for a manifest without one. */
  readonly created: number;
}

export interface ServicePort {
  /** Empty for the only port of a Service. */
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
  /** 0 when there is none. */
  readonly nodePort: number;
}

export interface ServiceRecord extends ObjectRecord {
  /** The families of the ClusterIPs. A manifest without one has its `ipFamilies`, or else both. */
  readonly families: readonly Family[];
  readonly clusterIPs: readonly string[];
  readonly externalIPs: readonly string[];
  /** Only the ingress entries that have an IP and whose `ipMode` is not Proxy. */
  readonly loadBalancerIPs: readonly string[];
  /** CIDRs in `canonicalCidr` form. */
  readonly sourceRanges: readonly string[];
  readonly ports: readonly ServicePort[];
  readonly internalLocal: boolean;
  readonly externalLocal: boolean;
  /** The ClientIP affinity timeout, or 0 for no affinity. */
  readonly affinitySeconds: number;
  /** 0 unless this is a LoadBalancer with externalTrafficPolicy Local. */
  readonly healthCheckNodePort: number;
  /** The annotations under ANNOTATION_PREFIX, by their full names and not yet checked. */
  readonly annotations?: Readonly<Record<string, unknown>>;
  /** Names a list with more than MAX_ADDRESSES entries. The record then has none of the three lists. */
  readonly overlongList?: string;
  /** A label hands it to another proxy. The record then has only its ClusterIPs. */
  readonly otherProxy?: true;
}

export const ANNOTATION_PREFIX: string = "fairlead/";
export const PORT_RANGES_ANNOTATION: string = "fairlead/port-ranges";
export const SOURCE_RANGES_ANNOTATION: string = "fairlead/source-ranges";

/** In each of a Service's lists. A longer one would take too long to read, with every other change waiting. */
export const MAX_ADDRESSES = 10_000;

export interface Endpoint {
  readonly address: string;
  readonly ready: boolean;
  readonly serving: boolean;
  readonly terminating: boolean;
  /** Empty when unknown. */
  readonly nodeName: string;
  /** From its pod's UID, if the slice has that. It tells a new pod from the last one at this address. */
  readonly pod?: number | undefined;
  readonly zoneHints: readonly string[];
  readonly nodeHints: readonly string[];
}

export interface SlicePort {
  readonly name: string;
  readonly protocol: Protocol;
  readonly port: number;
}

export interface SliceRecord {
  /** The `objectKey` of the Service that the slice belongs to. */
  readonly service: string;
  readonly family: Family;
  readonly ports: readonly SlicePort[];
  readonly endpoints: readonly Endpoint[];
  /** The last-change-trigger-time annotation in milliseconds since the epoch, or 0. */
  readonly triggered: number;
}

export interface HostPort {
  /** Empty when the pod names none. It may be 0.0.0.0 or ::. */
  readonly hostIP: string;
  readonly hostPort: number;
  readonly containerPort: number;
  readonly protocol: Protocol;
}

/** A pod of this node that has hostPorts, is not in the host network and has not finished. */
export interface PodRecord extends ObjectRecord {
  readonly addresses: readonly string[];
  readonly hostPorts: readonly HostPort[];
  readonly deleting: boolean;
}

export const HAND_BACK_LABEL = "fairlead/hand-back";

export interface NodeRecord {
  /** Empty without a zone label. */
  readonly zone: string;
  readonly podCIDRs: readonly string[];
  /** InternalIPs, then ExternalIPs. */
  readonly addresses: readonly string[];
  /** False while the Node is being deleted or the cluster autoscaler is about to delete it. */
  readonly eligible: boolean;
  /** Set while its label fairlead/hand-back is "force". */
  readonly forcesHandBack?: true;
}

/** Of any Node. */
export interface NodeAddressesRecord {
  /** Each IP address in its status, of whatever type. */
  readonly addresses: readonly string[];
}

export interface ServiceCidrRecord {
  readonly cidrs: readonly string[];
}

export interface Records {
  Service: ServiceRecord;
  EndpointSlice: SliceRecord;
  Pod: PodRecord;
  Node: NodeRecord;
  NodeAddresses: NodeAddressesRecord;
  /** With only its first InternalIP and ExternalIP, which the API server can send without the rest. */
  NodeSummary: NodeAddressesRecord;
  ServiceCIDR: ServiceCidrRecord;
}

export type Kind = keyof Records;

/** The kinds that objects have. A Node gives several records. */
export type ObjectKind = Exclude<Kind, "NodeAddresses" | "NodeSummary">;

/** The namespace of a Node or a ServiceCIDR is empty. */
export function objectKey(namespace: string, name: string): string {
  return joined(namespace, "/", name);
}

/** For a list that is kept. An array that grew by `push` or `flatMap` has room for 16 more, and its copy has not. */
export function compact<T>(items: readonly T[]): readonly T[] {
  return items.length === 0 ? NONE : items.slice();
}
