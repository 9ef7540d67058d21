import ipaddr from "ipaddr.js";
import type { Family } from "../model/records.ts";
import type { Transport } from "../plan/plan.ts";

/** A model of netfilter that follows a connection's first packet. A match that it cannot evaluate may go either way. */

export interface Packet {
  readonly hook: "forward" | "input";
  readonly family: Family;
  readonly protocol: Transport;
  readonly src?: string;
  readonly dst?: string;
  readonly dport?: number;
  readonly iif?: string | undefined;
  readonly oif?: string;
  /** Whether conntrack has changed its destination. */
  readonly translated?: boolean;
}

/** Undefined where the packet may match or not. */
export type Match = (packet: Packet) => boolean | undefined;
export type Action =
  "accept" | "drop" | "return" | "unknown" | { readonly chain: string; readonly returns: boolean };

export interface Rule {
  readonly matches: readonly Match[];
  readonly action: Action;
}

export interface Chain {
  readonly hook?: string | undefined;
  readonly policy?: "accept" | "drop";
  readonly rules: Rule[];
}

export interface RuleTable {
  readonly label: string;
  /** What writes it: nft, or one such as ip6tables-legacy. */
  readonly program: string;
  readonly name: string;
  readonly families: readonly Family[];
  readonly chains: Map<string, Chain>;
}

export function negate(match: Match): Match {
  return (packet) => {
    const result = match(packet);
    return result === undefined ? undefined : !result;
  };
}

export function inRange(address: string | undefined, range: string): boolean | undefined {
  const cidr = range.includes("/") ? range : `${range}/${range.includes(":") ? 128 : 32}`;
  if (address === undefined || !ipaddr.isValidCIDR(cidr)) return undefined;
  const [parsed, [base, length]] = [ipaddr.parse(address), ipaddr.parseCIDR(cidr)];
  return parsed.kind() === base.kind() && parsed.match(base, length);
}

export function isDevice(device: string | undefined, pattern: string, wildcard: string): boolean | undefined {
  return pattern.endsWith(wildcard)
    ? device?.startsWith(pattern.slice(0, -1))
    : device === undefined
      ? undefined
      : device === pattern;
}

/** `ports` is a number, or a range with any one character between its ends. */
export function inPorts(port: number | undefined, ports: string): boolean | undefined {
  const [first, last = first] = /^(\d+)(?:\D(\d+))?$/.exec(ports)?.slice(1) ?? [];
  return port === undefined || first === undefined
    ? undefined
    : port >= Number(first) && port <= Number(last);
}

type End = "accept" | "drop" | "return";

/** Every verdict that the packet may get from a base chain. */
export function verdicts(table: RuleTable, base: string, packet: Packet): Set<End> {
  const known = new Map<string, Set<End>>();
  const endsOf = (action: Action): (End | "next")[] => {
    if (action === "unknown") return ["accept", "drop"];
    if (typeof action === "string") return [action];
    return [...walk(action.chain)].map((end) => (end === "return" && action.returns ? "next" : end));
  };
  const follow = (name: string): Set<End> => {
    const ends = new Set<End>();
    for (const { matches, action } of table.chains.get(name)?.rules ?? []) {
      const results = matches.map((match) => match(packet));
      if (results.includes(false)) continue;
      const possible = endsOf(action);
      for (const end of possible.filter((one) => one !== "next")) ends.add(end);
      if (!results.includes(undefined) && !possible.includes("next")) return ends;
    }
    return ends.add("return");
  };
  const walk = (name: string): Set<End> => {
    const ends = known.get(name) ?? follow(name);
    known.set(name, ends);
    return ends;
  };
  const policy = table.chains.get(base)?.policy ?? "accept";
  return new Set([...walk(base)].map((end) => (end === "return" ? policy : end)));
}
