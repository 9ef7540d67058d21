import { ipv4 } from "../family.ts";
import { serviceObject, sliceObject } from "./build.ts";
import type { ApiObject } from "./store.ts";

const dotted = (first: number, n: number) => `${first}.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`;

export const bulkClusterIP = (index: number) => dotted(10, (96 << 16) + 20_000 + index);

/** Nothing answers at these addresses. */
export const bulkAddress = (n: number) => dotted(100, (64 << 16) + n);

function slicesOf(name: string, ports: Parameters<typeof sliceObject>[2], endpoints: number, first: number) {
  return Array.from({ length: Math.ceil(endpoints / 1000) }, (_, s) => {
    const length = Math.min(1000, endpoints - s * 1000);
    const members = Array.from({ length }, (_, i) => ({ addresses: [bulkAddress(first + s * 1000 + i)] }));
    const slice = sliceObject(name, ipv4, ports, members);
    return { ...slice, metadata: { ...slice.metadata, name: `${name}-${s}` } };
  });
}

/** A Service with one TCP port, and slices of at most 1,000 endpoints that start at `bulkAddress(first)`. */
export function bulkService(index: number, endpoints: number, first = index * endpoints): ApiObject[] {
  const name = `bulk-${index}`;
  return [
    serviceObject(name, { clusterIP: bulkClusterIP(index), ports: [{ port: 80, protocol: "TCP" }] }),
    ...slicesOf(name, [{ port: 8080, protocol: "TCP" }], endpoints, first),
  ];
}

export const LARGE_CLUSTER_IP = "10.96.250.1";

/** A load balancer with long lists, and slices of at most 1,000 endpoints. */
export function largeService({ ports = 1, externalIPs = 0, endpoints = 0, sourceRanges = 0 }): ApiObject[] {
  const range = (length: number) => Array.from({ length }, (_, i) => i);
  const list = range(ports).map((i) => ({ name: `p${i}`, port: i + 1, protocol: "TCP" }));
  const spec = {
    type: "LoadBalancer",
    allocateLoadBalancerNodePorts: false,
    clusterIP: LARGE_CLUSTER_IP,
    ports: list,
    externalIPs: range(externalIPs).map(bulkAddress),
    loadBalancerSourceRanges: range(sourceRanges).map((i) => `${bulkAddress(i)}/32`),
  };
  return [serviceObject("large", spec), ...slicesOf("large", list, endpoints, 100_000)];
}
