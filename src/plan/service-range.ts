import { contains } from "../model/address.ts";

/**
 * The first of the addresses and CIDRs that a ServiceCIDR overlaps. kube-proxy's iptables mode drops nothing, so a
 * cluster may work with one that overlaps a network of its nodes or pods. To drop there would cut the node off.
 */
export function overlapOf(cidr: string, networks: readonly string[]): string | undefined {
  const start = (prefix: string): string => prefix.replace(/\/.*/, "");
  return networks.find(
    (other) => contains(cidr, start(other)) || (other.includes("/") && contains(other, start(cidr))),
  );
}
