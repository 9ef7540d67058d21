/** The one way from a Kubernetes object to a record, for the API server and for manifests. */
import { DEFAULT_NAMESPACE } from "./fields.ts";
import { nodeAddressesRecord, nodeRecord } from "./node.ts";
import { podRecord } from "./pod.ts";
import { BadField, fieldAt, type Problem, type Warn } from "./problem.ts";
import { type Kind, objectKey, type Records } from "./records.ts";
import { serviceRecord } from "./service.ts";
import { serviceCidrRecord } from "./service-cidr.ts";
import { sliceRecord } from "./slice.ts";
import { oneLine } from "./text.ts";

type Reader<K extends Kind> = (object: unknown, warn: Warn, nodeName: string) => Records[K] | undefined;

const READERS: { readonly [K in Kind]: Reader<K> } = {
  Service: serviceRecord,
  EndpointSlice: sliceRecord,
  Pod: podRecord,
  Node: nodeRecord,
  NodeAddresses: nodeAddressesRecord,
  NodeSummary: nodeAddressesRecord,
  ServiceCIDR: serviceCidrRecord,
};

export const KINDS: readonly Kind[] = Object.keys(READERS) as Kind[];

export interface Reading<K extends Kind> {
  readonly key: string;
  /** Undefined for an object that is to be left alone, and for a bad one. */
  readonly record: Records[K] | undefined;
  /** Why the object is bad. Its last good record should stay. */
  readonly error: Problem | undefined;
  /** Values that the record leaves out. */
  readonly warnings: readonly Problem[];
}

export function readObject<K extends Kind>(kind: K, object: unknown, nodeName: string): Reading<K> {
  const key = keyOf(kind, object);
  const warnings: Problem[] = [];
  try {
    const record = READERS[kind](object, (problem) => warnings.push(problem), nodeName);
    return { key, record, error: undefined, warnings };
  } catch (error) {
    if (!(error instanceof BadField)) throw error;
    return { key, record: undefined, error: error.problem, warnings: [] };
  }
}

const WITHOUT_NAMESPACE: readonly Kind[] = ["Node", "NodeAddresses", "NodeSummary", "ServiceCIDR"];

export function keyOf(kind: Kind, object: unknown): string {
  const text = (field: string): string => {
    const value = fieldAt(object, "metadata", field);
    return typeof value === "string" ? value : "";
  };
  return objectKey(
    WITHOUT_NAMESPACE.includes(kind) ? "" : text("namespace") || DEFAULT_NAMESPACE,
    text("name"),
  );
}

/** Such as `Service default/web`, for messages. */
export function titleOf(kind: Kind, key: string): string {
  return key.endsWith("/") ? kind : `${kind} ${oneLine(key.replace(/^\//, ""), 320)}`;
}
