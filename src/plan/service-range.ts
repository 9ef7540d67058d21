import { contains } from "../model/address.ts";
import type { NodeRecord } from "../model/records.ts";

/**
 * kube-proxy's iptables mode drops nothing, so a cluster may work with a ServiceCIDR that overlaps the network of its
 * nodes or pods. To drop there would take the node off that network.
 */
export function overlapWithNode(
  cidr: string,
  node: NodeRecord | undefined,
  podCidrs: readonly string[],
): string | undefined {
  const start = (prefix: string): string => prefix.replace(/\/.*/, "");
  const overlaps = (other: string): boolean => contains(cidr, start(other)) || contains(other, start(cidr));
  return (
    node?.addresses.find((address) => contains(cidr, address)) ??
    [...(node?.podCIDRs ?? []), ...podCidrs].find(overlaps)
  );
}
