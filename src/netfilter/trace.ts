/** Follows a connection's first packet through a table. A match that cannot be evaluated may go either way. */
import type { Family } from "../model/records.ts";
import type { Link } from "../native.ts";
import {
  type Action,
  addressBytes,
  CT_STATES,
  type Field,
  type Match,
  NFPROTO,
  PROTOCOLS,
  portBytes,
  type Table,
  wordBytes,
} from "./rules.ts";

type Device = Pick<Link, "name" | "index">;

export interface Packet {
  readonly hook: "forward" | "input";
  readonly family: Family;
  readonly protocol: keyof typeof PROTOCOLS;
  readonly src?: string;
  readonly dst?: string;
  readonly dport?: number;
  readonly iif?: Device | undefined;
  readonly oif?: Device;
  /** Whether conntrack has changed its destination. */
  readonly translated?: boolean;
}

type Fields = Partial<Record<Field, Buffer | undefined>>;
type End = "accept" | "drop" | "return";

const STATUS_DNAT = 0x20;

function fieldsOf({ family, protocol, src, dst, dport, iif, oif, translated }: Packet): Fields {
  const name = (device: Device): Buffer => Buffer.concat([Buffer.from(device.name)], 16);
  return {
    nfproto: Buffer.of(NFPROTO[family]),
    ethertype: portBytes(family === "IPv4" ? 0x0800 : 0x86dd),
    protocol: Buffer.of(PROTOCOLS[protocol]),
    ...(src && { saddr: addressBytes(src) }),
    ...(dst && { daddr: addressBytes(dst) }),
    ...(dport && { dport: portBytes(dport) }),
    ...(iif && { iif: wordBytes(iif.index), iifname: name(iif) }),
    ...(oif && { oif: wordBytes(oif.index), oifname: name(oif) }),
    "ct state": wordBytes(CT_STATES.NEW),
    "ct status": wordBytes(translated ? STATUS_DNAT : 0),
    ctstate: wordBytes(CT_STATES.NEW | (translated ? CT_STATES.DNAT : 0)),
  };
}

function holds({ field, mask, ranges, negated = false }: Match, fields: Fields): boolean | undefined {
  const value = fields[field]?.map((byte, i) => byte & (mask?.[i] ?? 0xff));
  const isIn = ([first, last]: Match["ranges"][number]): boolean =>
    first.compare(value ?? first, 0, first.length) <= 0 && last.compare(value ?? last, 0, last.length) >= 0;
  return value && ranges.filter(([first]) => first.length <= value.length).some(isIn) !== negated;
}

/** Every verdict that the packet may get from a base chain, were the chain `without` empty. */
export function verdicts(table: Table, base: string, packet: Packet, without?: string): Set<End> {
  const fields = fieldsOf(packet);
  const known = new Map<string | undefined, Set<End>>([[without, new Set(["return"])]]);
  const endsOf = (action: Action): (End | "next")[] => {
    if (action.kind === "unknown") return ["accept", "drop"];
    if (!("chain" in action)) return [action.kind === "dnat" ? "accept" : action.kind];
    return [...walk(action.chain)].map((end) => (end === "return" && action.kind === "jump" ? "next" : end));
  };
  const follow = (name: string): Set<End> => {
    const ends = new Set<End>();
    for (const { matches, action } of table.chains.get(name)?.rules ?? []) {
      const results = matches.map((match) => holds(match, fields));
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
  const policy = table.chains.get(base)?.dropPolicy ? "drop" : "accept";
  return new Set([...walk(base)].map((end) => (end === "return" ? policy : end)));
}
