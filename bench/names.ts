/** What the candidates and the paths of traffic are called in the samples. */

export const CANDIDATES = {
  fast: "Fairlead with the fast path",
  fairlead: "Fairlead",
  nftables: "nftables",
  iptables: "iptables",
  floor: "no proxy",
  /** How far this is from the first shows what the method can resolve. */
  floorAgain: "no proxy again",
} as const;
export type Candidate = (typeof CANDIDATES)[keyof typeof CANDIDATES];

export const WITH_XDP = "Fairlead with XDP";

export const overVxlan = (name: string): string => `${name} over VXLAN`;

export const PATHS = {
  routed: "one node",
  bridge: "one node, bridge",
  ipv6: "one node, IPv6",
  direct: "one node, no Service",
  routes: "two nodes, routes",
  vxlan: "two nodes, VXLAN",
  outside: "from outside, two nodes",
} as const;
export type Path = (typeof PATHS)[keyof typeof PATHS];

export const on = (candidate: Candidate, path: Path): string => `${candidate}: ${path}`;
