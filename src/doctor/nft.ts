import type { Family } from "../model/records.ts";
import {
  type Action,
  inPorts,
  inRange,
  isDevice,
  type Match,
  negate,
  type Packet,
  type Rule,
  type RuleTable,
} from "./rules.ts";

/** Reads the output of `nft -j list ruleset`. */

type Value =
  string | number | Value[] | { set?: Value[]; prefix?: { addr: string; len: number }; range?: Value[] };

interface Key {
  meta?: { key: string };
  ct?: { key: string };
  payload?: { protocol?: string; field?: string };
}

interface Statement {
  match?: { op: string; left: Key; right: Value };
  vmap?: { key: Key; data: string | { set: [Value, Statement][] } };
  jump?: { target: string };
  goto?: { target: string };
  xt?: { type?: string; name?: string } | null;
}

interface Item {
  chain?: { family: string; table: string; name: string; hook?: string; policy?: "accept" | "drop" };
  rule?: { family: string; table: string; chain: string; expr: (Statement | string)[] };
}

const FAMILIES: Readonly<Record<string, Family[]>> = { ip: ["IPv4"], ip6: ["IPv6"], inet: ["IPv4", "IPv6"] };
const HARMLESS: readonly string[] = ["counter", "log", "mangle", "ct helper"];

function membersOf(value: Value): Value[] | undefined {
  if (typeof value !== "object") return undefined;
  return Array.isArray(value) ? value : value.set;
}

function textOf(value: Value): string | undefined {
  if (typeof value !== "object") return String(value);
  if (Array.isArray(value)) return undefined;
  if (value.range?.every((end) => typeof end === "number")) return value.range.join("-");
  return value.prefix && `${value.prefix.addr}/${value.prefix.len}`;
}

function equals(key: Key, value: Value, packet: Packet): boolean | undefined {
  const members = membersOf(value);
  if (members) {
    const results = members.map((member) => equals(key, member, packet));
    return results.includes(true) || (results.includes(undefined) ? undefined : false);
  }
  const text = textOf(value);
  return text === undefined || text.startsWith("@")
    ? undefined
    : fieldIs(key.ct ? `ct ${key.ct.key}` : (key.meta?.key ?? key.payload?.field), text, packet);
}

function fieldIs(field: string | undefined, text: string, packet: Packet): boolean | undefined {
  switch (field) {
    case "saddr":
      return inRange(packet.src, text);
    case "daddr":
      return inRange(packet.dst, text);
    case "iif":
    case "iifname":
      return isDevice(packet.iif, text, "*");
    case "oif":
    case "oifname":
      return isDevice(packet.oif, text, "*");
    case "dport":
      return inPorts(packet.dport, text);
    case "l4proto":
    case "protocol":
    case "nexthdr":
      return /^ip6?$/.test(text) ? FAMILIES[text]?.includes(packet.family) : text === packet.protocol;
    case "nfproto":
      return text === packet.family.toLowerCase();
    case "ct state":
      return text === "new";
    case "ct status":
      return text === "dnat" ? packet.translated === true : undefined;
    default:
      return undefined;
  }
}

function matchesOf(key: Key, op: string, value: Value): Match[] {
  const header = key.payload?.protocol;
  // A match on a header's field never matches a packet without that header, even when it is negated.
  const hasHeader: Match = (packet) => {
    if (header === undefined || header === "th") return true;
    if (/^(tcp|udp|sctp|icmp|icmpv6)$/.test(header)) return header === packet.protocol;
    return FAMILIES[header]?.includes(packet.family);
  };
  const same: Match = (packet) => (["==", "in", "!="].includes(op) ? equals(key, value, packet) : undefined);
  return [hasHeader, op === "!=" ? negate(same) : same];
}

function actionOf(statement: Statement): Action | undefined {
  const target = statement.jump ?? statement.goto;
  if (target) return { chain: target.target, returns: "jump" in statement };
  if ("drop" in statement || "reject" in statement || statement.xt?.name === "REJECT") return "drop";
  if ("accept" in statement) return "accept";
  if ("return" in statement) return "return";
  return "queue" in statement || "vmap" in statement ? "unknown" : undefined;
}

function rulesOf(statements: readonly Statement[]): Rule[] {
  const matches: Match[] = [];
  for (const statement of statements) {
    const { match, vmap } = statement;
    if (vmap && typeof vmap.data === "object") {
      return vmap.data.set.flatMap(([value, verdict]) => {
        const action = actionOf(verdict);
        return action ? [{ matches: [...matches, ...matchesOf(vmap.key, "==", value)], action }] : [];
      });
    }
    const action = actionOf(statement);
    if (action) return [{ matches, action }];
    if (match) matches.push(...matchesOf(match.left, match.op, match.right));
    else if (!HARMLESS.some((name) => name in statement)) matches.push(() => undefined);
  }
  return [];
}

export function parseNft(text: string): RuleTable[] {
  const tables = new Map<string, RuleTable>();
  for (const { chain, rule } of (JSON.parse(text) as { nftables: Item[] }).nftables) {
    const owner = chain ?? rule;
    const families = owner && FAMILIES[owner.family];
    if (!owner || !families) continue;
    const label = `nftables table ${owner.family} ${owner.table}`;
    const table: RuleTable = tables.get(label) ?? {
      label,
      program: "nft",
      name: owner.table,
      families,
      chains: new Map(),
    };
    tables.set(label, table);
    if (chain)
      table.chains.set(chain.name, { hook: chain.hook, policy: chain.policy ?? "accept", rules: [] });
    // nft 1.0.6 has no JSON for the update of a map, and prints that as text.
    const statements = rule?.expr.filter((statement) => typeof statement !== "string") ?? [];
    if (rule) table.chains.get(rule.chain)?.rules.push(...rulesOf(statements));
  }
  return [...tables.values()];
}
