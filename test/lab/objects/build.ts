/** API objects with the fields that a real cluster's controllers would fill in. */
import type { V1ContainerPort, V1Endpoint, V1ServiceSpec } from "@kubernetes/client-node";
import { podRangeOf } from "../addresses.ts";
import type { Family } from "../family.ts";
import type { Node } from "../network/node.ts";
import type { ApiObject } from "./store.ts";

const namespace = "default";

export function nodeObject(node: Node): ApiObject {
  // Both, even where IPv6 is disabled: labs share their Nodes, and this field cannot change.
  const podCIDRs = Object.values(podRangeOf(node.index));
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: {
      name: node.name,
      labels: { "topology.kubernetes.io/zone": node.name.replace("node", "zone") },
    },
    spec: { podCIDR: podCIDRs[0], podCIDRs },
    status: {
      addresses: node.families.map((family) => ({ type: "InternalIP", address: node.address(family) })),
    },
  };
}

export function serviceObject(
  name: string,
  spec: V1ServiceSpec,
  labels?: Record<string, string>,
  annotations?: Record<string, string>,
): ApiObject {
  return { apiVersion: "v1", kind: "Service", metadata: { name, namespace, labels, annotations }, spec };
}

export function sliceObject(
  service: string,
  family: Family,
  ports: readonly { name?: string; protocol?: string; port: number }[],
  endpoints: readonly V1Endpoint[],
): ApiObject {
  return {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: {
      name: `${service}-${family.name.toLowerCase()}`,
      namespace,
      labels: { "kubernetes.io/service-name": service },
    },
    addressType: family.name,
    ports,
    endpoints,
  };
}

export function podObject(
  name: string,
  nodeName: string,
  addresses: readonly string[],
  ports: readonly V1ContainerPort[],
): ApiObject {
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, namespace },
    spec: { nodeName, containers: [{ name: "main", image: "none", ports }] },
    status: { phase: "Running", podIP: addresses[0], podIPs: addresses.map((ip) => ({ ip })) },
  };
}

export function serviceCidrObject(name: string, cidrs: readonly string[]): ApiObject {
  return { apiVersion: "networking.k8s.io/v1", kind: "ServiceCIDR", metadata: { name }, spec: { cidrs } };
}
