import { podRange } from "../addresses.ts";
import type { Node, Pod } from "./node.ts";
import type { OverlayName } from "./overlays.ts";

/** What a network plugin does to a node. */
export interface Cni {
  /** Connects the node's pod range to those of the other nodes. */
  setUp(node: Node, others: readonly Node[]): Promise<void>;
  /** Makes the pod's veth pair, addresses and routes. */
  attach(pod: Pod): Promise<void>;
}

/** The part of a plugin that is within one node. */
export interface PodWiring {
  /** The usual one. */
  readonly overlay: OverlayName;
  setUp(node: Node, mtu: number): Promise<void>;
  /** For nft. */
  rules(node: Node): string;
  attach(pod: Pod, mtu: number): Promise<void>;
}

/** An unkind but common firewall, and the plugin's own masquerade rules. */
export function firewall(masquerade: (ip: string, pods: string, family: "IPv4" | "IPv6") => string): string {
  return `
    table inet cni {
      chain input {
        type filter hook input priority filter; policy accept;
        ct state invalid counter drop
      }
      chain forward {
        type filter hook forward priority filter; policy drop;
        ct state invalid counter drop
        ct status dnat accept
        ip saddr ${podRange.IPv4} accept
        ip daddr ${podRange.IPv4} accept
        ip6 saddr ${podRange.IPv6} accept
        ip6 daddr ${podRange.IPv6} accept
        icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept
        counter comment "dropped by policy"
      }
      chain postrouting {
        type nat hook postrouting priority srcnat;
        ip daddr 224.0.0.0/4 return
        ip6 daddr ff00::/8 return
        ${masquerade("ip", podRange.IPv4, "IPv4")}
        ${masquerade("ip6", podRange.IPv6, "IPv6")}
      }
    }`;
}
