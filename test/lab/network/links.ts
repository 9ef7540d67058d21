/** Pieces of `ip -batch` input, and the settings that every namespace starts with. */
import { existsSync } from "node:fs";
import { type Family, ipv6, type Pair } from "../family.ts";
import type { Host } from "../host.ts";

export function addAddresses(
  host: Host,
  device: string,
  addresses: Pair,
  length: "bits" | "linkBits",
): string[] {
  return host.families.map((family) => addAddress(device, addresses[family.name], family, family[length]));
}

export function addAddress(device: string, address: string, family: Family, length = family.bits): string {
  return `address replace ${address}/${length} dev ${device}${family === ipv6 ? " nodad" : ""}`;
}

/**
 * The kernel makes a link-local address up to a second after the carrier comes, and without one it
 * cannot look for the neighbour of a packet that it forwards.
 */
export function addLinkLocal(host: Host, device: string, address: string): string[] {
  return host.families.includes(ipv6) ? [addAddress(device, address, ipv6, 64)] : [];
}

export function addDefaultRoutes(host: Host, gateway: Pair): string[] {
  return host.families.map(
    (family) => `route add ${family.unspecified}/0 via ${gateway[family.name]} dev eth0`,
  );
}

/** Asking for a device makes the kernel act on its carrier now, and not within a second. */
export function settle(...devices: string[]): string[] {
  return devices.map((device) => `link show dev ${device}`);
}

export function baseSettings(host: Host): Record<string, number> {
  const disabled = host.families.includes(ipv6) ? 0 : 1;
  return {
    "ipv4/conf/all/rp_filter": 1,
    "ipv4/conf/default/rp_filter": 1,
    // A new namespace copies these from the machine, where kube-proxy may have set them.
    "ipv4/conf/all/route_localnet": 0,
    "ipv4/conf/default/route_localnet": 0,
    "ipv4/conf/lo/route_localnet": 0,
    "ipv6/conf/all/accept_dad": 0,
    "ipv6/conf/default/accept_dad": 0,
    "ipv6/conf/default/accept_ra": 0,
    "ipv6/conf/all/disable_ipv6": disabled,
    "ipv6/conf/default/disable_ipv6": disabled,
  };
}

export function forwardingSettings({ filterBridges }: { filterBridges: boolean }): Record<string, number> {
  const bridges = {
    "bridge/bridge-nf-call-iptables": Number(filterBridges),
    "bridge/bridge-nf-call-ip6tables": Number(filterBridges),
  };
  return {
    "ipv4/ip_forward": 1,
    "ipv6/conf/all/forwarding": 1,
    ...(existsSync("/proc/sys/net/bridge") ? bridges : {}),
  };
}
