import { ipv4 } from "../family.ts";
import { serviceObject, sliceObject } from "./build.ts";
import type { ApiObject } from "./store.ts";

const dotted = (first: number, n: number) => `${first}.${(n >> 16) & 255}.${(n >> 8) & 255}.${n & 255}`;

export const bulkClusterIP = (index: number) => dotted(10, (96 << 16) + 20_000 + index);

/** Nothing answers at these addresses. */
export const bulkAddress = (n: number) => dotted(100, (64 << 16) + n);

/** A Service with one TCP port, and slices of at most 1,000 endpoints that start at `bulkAddress(first)`. */
export function bulkService(index: number, endpoints: number, first = index * endpoints): ApiObject[] {
  const name = `bulk-${index}`;
  const slices = Array.from({ length: Math.ceil(endpoints / 1000) }, (_, s) => {
    const length = Math.min(1000, endpoints - s * 1000);
    const members = Array.from({ length }, (_, i) => ({ addresses: [bulkAddress(first + s * 1000 + i)] }));
    const slice = sliceObject(name, ipv4, [{ port: 8080, protocol: "TCP" }], members);
    return { ...slice, metadata: { ...slice.metadata, name: `${name}-${s}` } };
  });
  return [
    serviceObject(name, { clusterIP: bulkClusterIP(index), ports: [{ port: 80, protocol: "TCP" }] }),
    ...slices,
  ];
}
