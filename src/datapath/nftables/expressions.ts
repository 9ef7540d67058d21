/**
 * The words that the rules are written in, each named as in the language of the `nft` program. Only what nft 1.0.6
 * can list and load again may be added: a node's saved firewall includes this table.
 */
import type { Family } from "../../model/records.ts";
import type { NftExpression } from "../../native-nftables.ts";
import {
  ADDRESS,
  ADDRESS_END,
  bytesOf,
  DEVICE_NAME,
  FAMILY,
  FAMILY_NUMBERS,
  type Field,
  PORT,
  PRIORITY,
  PRIORITY_IN_INTERVAL,
  PROTOCOL,
  padded,
  SLOT,
  type Value,
  ZONE,
} from "./fields.ts";
import type { NftSet } from "./set.ts";

/** A match or a statement. A match that fails ends its rule. */
export type Clause = readonly NftExpression[];

/** Something that a rule can read. */
export interface Selector {
  readonly field: Field;
  load(register: number): Clause;
}

export interface Settable extends Selector {
  store(register: number): Clause;
}

/** The first of the kernel's 16 registers of 4 bytes, and one that is past the longest key. */
const [FIRST, SPARE] = [8, 19];
const VERDICT_REGISTER = 0;

function keyed(kind: string, key: number, field: Field, direction?: number): Settable {
  return {
    field,
    load: (to) => [{ kind, key, direction, to }],
    store: (from) => [{ kind, key, direction, from }],
  };
}

/** A host-order number of 4 bytes, as most of the kernel's own fields are. */
const NUMBER = SLOT;

export const meta = {
  priority: keyed("meta", 2, PRIORITY),
  mark: keyed("meta", 3, NUMBER),
  iif: keyed("meta", 4, NUMBER),
  iifname: keyed("meta", 6, DEVICE_NAME),
  iiftype: keyed("meta", 8, ZONE),
  nfproto: keyed("meta", 15, FAMILY),
  l4proto: keyed("meta", 16, PROTOCOL),
  iifkind: keyed("meta", 26, DEVICE_NAME),
  oifkind: keyed("meta", 27, DEVICE_NAME),
} as const;

const [ORIGINAL, REPLY] = [0, 1];

export const ct = {
  state: keyed("ct", 0, NUMBER),
  direction: keyed("ct", 1, FAMILY),
  status: keyed("ct", 2, NUMBER),
  mark: keyed("ct", 3, NUMBER),
  /** A flow with none ends the rule. */
  helper: keyed("ct", 6, DEVICE_NAME),
  originalZone: keyed("ct", 17, ZONE, ORIGINAL),
  originalSaddr: (family: Family): Selector =>
    keyed("ct", family === "IPv4" ? 19 : 21, ADDRESS[family], ORIGINAL),
  replyDaddr: (family: Family): Selector => keyed("ct", family === "IPv4" ? 20 : 22, ADDRESS[family], REPLY),
} as const;

export const CT_STATE = { invalid: 0x01, related: 0x04, untracked: 0x40 } as const;
export const CT_STATUS = { seenReply: 0x02, confirmed: 0x08, snat: 0x10, dnat: 0x20 } as const;
export const CT_DIRECTION = { original: ORIGINAL, reply: REPLY } as const;

function address(family: Family, offset: number): Settable {
  const [field, base] = [ADDRESS[family], 1];
  const place = { kind: "payload", base, offset, size: field.size };
  const ipv4Checksum = family === "IPv4" ? { checksumType: 1, checksumOffset: 10 } : {};
  return {
    field,
    load: (to) => [{ ...place, to }],
    // The flag has the transport header's checksum updated too.
    store: (from) => [{ ...place, from, ...ipv4Checksum, checksumFlags: 1 }],
  };
}

export const saddr = (family: Family): Settable => address(family, family === "IPv4" ? 12 : 8);
export const daddr = (family: Family): Settable => address(family, family === "IPv4" ? 16 : 24);

export const ipv6DaddrEnd: Selector = {
  field: ADDRESS_END,
  load: (to) => [{ kind: "payload", base: 1, offset: 36, size: 4, to }],
};

function port(offset: number): Selector {
  return { field: PORT, load: (to) => [{ kind: "payload", base: 2, offset, size: 2, to }] };
}

export const sport: Selector = port(0);
export const dport: Selector = port(2);
export const tcpFlags: Selector = {
  field: PROTOCOL,
  load: (to) => [{ kind: "payload", base: 2, offset: 13, size: 1, to }],
};

/** `fib daddr type`, which is LOCAL for an address of the node. */
export const daddrType: Selector = {
  field: NUMBER,
  load: (to) => [{ kind: "fib", result: 3, flags: 2, to }],
};
export const LOCAL: number = 2;

export function constant(field: Field, value: Value): Selector {
  return { field, load: (to) => [{ kind: "immediate", to, data: bytesOf(field, value) }] };
}

/** `selector & mask ^ flip` */
export function masked({ field, load }: Selector, mask: Value, flip?: number): Selector {
  const xor = flip === undefined ? Buffer.alloc(field.size) : bytesOf(field, flip);
  const bitwise = { kind: "bitwise", size: field.size, mask: bytesOf(field, mask), xor };
  return { field, load: (to) => [...load(to), { ...bitwise, from: to, to }] };
}

/** For the key of a set of intervals. */
export function inNetworkOrder({ load }: Selector): Selector {
  const swap = { kind: "byteorder", op: 1, size: 4, wordSize: 4 };
  return { field: PRIORITY_IN_INTERVAL, load: (to) => [...load(to), { ...swap, from: to, to }] };
}

function loadAll(selectors: readonly Selector[], first: number): { clause: Clause; size: number } {
  let size = 0;
  const clause = selectors.flatMap(({ field, load }) => {
    const register = first + size / 4;
    size += padded(field);
    return load(register);
  });
  return { clause, size };
}

/** The seed is fixed, or to load the rules again would move UDP flows. */
export function jhash(selectors: readonly Selector[], modulus: number): Selector {
  const { clause, size } = loadAll(selectors, SPARE);
  return {
    field: SLOT,
    load: (to) => [...clause, { kind: "hash", from: SPARE, size, modulus, seed: 1, to }],
  };
}

function compare({ load }: Selector, op: "==" | "!=", data: Buffer): Clause {
  return [...load(FIRST), { kind: "cmp", from: FIRST, op: Number(op === "!="), data }];
}

export const is = (selector: Selector, value: Value): Clause =>
  compare(selector, "==", bytesOf(selector.field, value));
export const isNot = (selector: Selector, value: Value): Clause =>
  compare(selector, "!=", bytesOf(selector.field, value));
export const hasAny = (selector: Selector, mask: number): Clause => isNot(masked(selector, mask), 0);
export const startsWith = (name: Selector, prefix: string): Clause =>
  compare(name, "==", Buffer.from(prefix));
export const inFamily = (family: Family): Clause => is(meta.nfproto, FAMILY_NUMBERS[family]);

export function isLoopback(selector: Selector, op: "==" | "!=" = "=="): Clause {
  return selector.field === ADDRESS.IPv4
    ? compare(masked(selector, "255.0.0.0"), op, bytesOf(ADDRESS.IPv4, "127.0.0.0"))
    : compare(selector, op, bytesOf(ADDRESS.IPv6, "::1"));
}

function lookup(set: NftSet, key: readonly Selector[], more: Omit<NftExpression, "kind">): Clause {
  if (set.options.data && more.to === undefined)
    throw new Error(`Linux 6.1 cannot test for a key of the map ${set.name}`);
  return [...loadAll(key, FIRST).clause, { kind: "lookup", set: set.name, from: FIRST, ...more }];
}

export const isIn = (set: NftSet, ...key: readonly Selector[]): Clause => lookup(set, key, {});
export const isNotIn = (set: NftSet, ...key: readonly Selector[]): Clause => lookup(set, key, { flags: 1 });

/** `key map @set`. A key that is missing ends the rule. */
export function mapped(set: NftSet, ...key: readonly Selector[]): Pick<Selector, "load"> {
  return { load: (to) => lookup(set, key, { to }) };
}

export function assign(target: Settable, value: Pick<Selector, "load">): Clause {
  return [...value.load(FIRST), ...target.store(FIRST)];
}

interface Entry {
  readonly key: readonly Selector[];
  readonly data?: Selector;
  readonly timeoutMs?: number;
}

function dynset(op: number, set: NftSet, { key, data, timeoutMs }: Entry): Clause {
  return [
    ...loadAll(key, FIRST).clause,
    ...(data?.load(SPARE + 1) ?? []),
    { kind: "dynset", op, set: set.name, from: FIRST, dataFrom: data && SPARE + 1, timeoutMs },
  ];
}

/** Adds an element, or renews its timeout and leaves its data. In a full set it ends the rule. */
export const update = (set: NftSet, entry: Entry): Clause => dynset(1, set, entry);
export const remove = (set: NftSet, entry: Entry): Clause => dynset(2, set, entry);

function verdict(code: number, chain?: string): Clause {
  return [{ kind: "immediate", to: VERDICT_REGISTER, verdict: code >>> 0, chain }];
}

export const DROP: Clause = verdict(0);
export const ACCEPT: Clause = verdict(1);
export const RETURN: Clause = verdict(-5);
export const jump = (chain: string): Clause => verdict(-3, chain);
export const goto = (chain: string): Clause => verdict(-4, chain);

export const RESET: Clause = [{ kind: "reject", type: 1, code: 0 }];
export const PORT_UNREACHABLE: Clause = [{ kind: "reject", type: 2, code: 1 }];

/** To what the map holds: an address, with or without a port. */
export function dnat(family: Family, map: NftSet, key: Selector): Clause {
  const portFrom = map.options.data?.includes(PORT) ? FIRST + ADDRESS[family].size / 4 : undefined;
  const nat = { kind: "nat", type: 1, family: FAMILY_NUMBERS[family], addressFrom: FIRST, portFrom };
  return [...mapped(map, key).load(FIRST), nat];
}

const NAT_FLAGS = { portsGiven: 0x02, fullyRandom: 0x10 } as const;

export function redirect(toPort: number): Clause {
  return [
    ...constant(PORT, toPort).load(FIRST),
    { kind: "redir", portFrom: FIRST, flags: NAT_FLAGS.portsGiven },
  ];
}

/** With random ports, so that two CPUs rarely choose the same one and lose a first packet. */
export function masquerade(ports?: readonly [number, number]): Clause {
  if (!ports) return [{ kind: "masq", flags: NAT_FLAGS.fullyRandom }];
  const flags = NAT_FLAGS.fullyRandom | NAT_FLAGS.portsGiven;
  return [
    ...constant(PORT, ports[0]).load(FIRST),
    ...constant(PORT, ports[1]).load(SPARE),
    { kind: "masq", flags, firstPortFrom: FIRST, lastPortFrom: SPARE },
  ];
}
