/** Other programs' netfilter rules, in one form for nftables and both kinds of iptables. */
import ipaddr from "ipaddr.js";
import { withPort } from "../model/address.ts";
import type { Family } from "../model/records.ts";
import type { NftTableName } from "../native-nftables.ts";

export type Field =
  | "nfproto"
  | "ethertype"
  | "protocol"
  | "saddr"
  | "daddr"
  | "dport"
  | "iif"
  | "oif"
  | "iifname"
  | "oifname"
  | "ct state"
  | "ct status"
  /** As iptables' conntrack match has it, with a bit for DNAT. */
  | "ctstate"
  | "ipset"
  | "other";

/** Holds if the field's first bytes, as many as the ends of a range have, are in one of the ranges once masked. */
export interface Match {
  readonly field: Field;
  readonly mask?: Buffer | undefined;
  readonly ranges: readonly (readonly [first: Buffer, last: Buffer])[];
  readonly negated?: boolean;
}

export type Action =
  | { readonly kind: "accept" | "drop" | "return" | "next" | "unknown" }
  | { readonly kind: "jump" | "goto"; readonly chain: string }
  /** Each as address:port. */
  | { readonly kind: "dnat"; readonly targets: readonly string[] };

export interface Rule {
  readonly matches: readonly Match[];
  readonly action: Action;
  /** What deletes it: its handle in nftables, or its line of iptables-legacy-save. */
  readonly id: number | string;
}

export interface Chain {
  /** Undefined unless it is a base chain. */
  readonly hook: string | undefined;
  readonly dropPolicy: boolean;
  readonly rules: Rule[];
}

export interface Table extends NftTableName {
  /** What writes it. */
  readonly program: "nftables" | "iptables" | "iptables-legacy";
  readonly chains: Map<string, Chain>;
}

export const OTHER: Match = { field: "other", ranges: [] };
export const PROTOCOLS = { tcp: 6, udp: 17, sctp: 132 } as const;
export const NFPROTO: Readonly<Record<Family, number>> = { IPv4: 2, IPv6: 10 };
/** nftables has the first four too. */
export const CT_STATES = { INVALID: 1, ESTABLISHED: 2, RELATED: 4, NEW: 8, DNAT: 0x80 } as const;

export function familiesOf({ family }: NftTableName): readonly Family[] {
  return family === "inet" ? ["IPv4", "IPv6"] : [family === "ip" ? "IPv4" : "IPv6"];
}

export function labelOf({ program, family, name }: Table): string {
  if (program === "nftables") return `nftables table ${family} ${name}`;
  return `${program.replace("ip", family)} table ${name}`;
}

export const portBytes = (port: number): Buffer => Buffer.of(port >> 8, port & 0xff);
export const addressBytes = (address: string): Buffer => Buffer.from(ipaddr.parse(address).toByteArray());
/** In host order, as conntrack's bits and a device's index are. */
export const wordBytes = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);

export function endpointIn(address: Buffer, port: Buffer): string {
  return withPort(ipaddr.fromByteArray([...address]).toString(), port.readUInt16BE());
}

export const equal = (field: Field, value: Buffer): Match => ({ field, ranges: [[value, value]] });

export function inStates(states: number, negated: boolean): Match {
  return { ...equal("ctstate", wordBytes(0)), mask: wordBytes(states), negated: !negated };
}

export function inPorts(ranges: readonly (readonly [number, number])[], negated: boolean): Match {
  return {
    field: "dport",
    ranges: ranges.map(([first, last]) => [portBytes(first), portBytes(last)]),
    negated,
  };
}

/** The one value that a rule demands of a field that has this many bytes, if it does. A prefix is none. */
export function demanded({ matches }: Rule, field: Field, size: number): Buffer | undefined {
  const { ranges = [], mask } = matches.find((m) => m.field === field && !m.negated) ?? {};
  const [[first, last] = [], another] = ranges;
  const isWhole = first?.length === size && (mask?.every((byte) => byte === 0xff) ?? true);
  return isWhole && !another && last && first.equals(last) ? first : undefined;
}

export function nextChain({ action }: Rule): string | undefined {
  return "chain" in action ? action.chain : undefined;
}

/** Each rule of a table, with the name of its chain. */
export function rulesIn({ chains }: Table): { chain: string; rule: Rule }[] {
  return [...chains].flatMap(([chain, { rules }]) => rules.map((rule) => ({ chain, rule })));
}
