/** Legacy iptables, through its own programs. */
import { existsSync, readFileSync } from "node:fs";
import ipaddr from "ipaddr.js";
import { output } from "../host/programs.ts";
import {
  type Action,
  addressBytes,
  CT_STATES,
  equal,
  inPorts,
  inStates,
  type Match,
  OTHER,
  PROTOCOLS,
  type Rule,
  type Table,
} from "./rules.ts";

const FAMILIES = ["ip", "ip6"] as const;
type LegacyFamily = (typeof FAMILIES)[number];

const VERDICTS: ReadonlyMap<string, Action> = new Map([
  ["ACCEPT", { kind: "accept" }],
  ["DROP", { kind: "drop" }],
  ["REJECT", { kind: "drop" }],
  ["RETURN", { kind: "return" }],
  ["NFQUEUE", { kind: "unknown" }],
]);

const numberIn = (numbers: Readonly<Record<string, number>>, name: string): number =>
  new Map(Object.entries(numbers)).get(name) ?? 0;

function inCidr(field: "saddr" | "daddr", cidr: string): Match {
  if (!ipaddr.isValidCIDR(cidr)) return OTHER;
  const kind = cidr.includes(":") ? ipaddr.IPv6 : ipaddr.IPv4;
  const [first, last] = [kind.networkAddressFromCIDR(cidr), kind.broadcastAddressFromCIDR(cidr)];
  return { field, ranges: [[addressBytes(String(first)), addressBytes(String(last))]] };
}

function matchOf(option: string, value: string): Match | undefined {
  switch (option) {
    case "-m":
      return /^(comment|conntrack|state|tcp|udp|sctp|multiport|set)$/.test(value) ? undefined : OTHER;
    case "--comment":
      return undefined;
    case "-s":
    case "-d":
      return inCidr(option === "-s" ? "saddr" : "daddr", value);
    case "-i":
    case "-o":
      return equal(option === "-i" ? "iifname" : "oifname", Buffer.from(`${value}\0`.replace("+\0", "")));
    case "-p":
      return equal("protocol", Buffer.of(numberIn(PROTOCOLS, value)));
    case "--dport":
    case "--dports":
      return inPorts(
        value.split(",").map((range) => [Number(range.split(":")[0]), Number(range.split(":").at(-1))]),
        false,
      );
    case "--state":
    case "--ctstate":
      return inStates(
        value.split(",").reduce((states, name) => states | numberIn(CT_STATES, name), 0),
        false,
      );
    case "--match-set":
      return { ...OTHER, field: "ipset" };
    default:
      return OTHER;
  }
}

function actionOf({ chains }: Table, [option, target = "", ...rest]: readonly string[]): Action {
  if (chains.has(target)) return { kind: option === "-j" ? "jump" : "goto", chain: target };
  if (target !== "DNAT") return VERDICTS.get(target) ?? { kind: "next" };
  return { kind: "dnat", targets: rest.filter((_, i) => rest[i - 1] === "--to-destination") };
}

function ruleOf(table: Table, line: string, words: readonly string[]): Rule {
  const matches: Match[] = [];
  for (const [i, word] of words.entries()) {
    if (word === "-j" || word === "-g") return { matches, action: actionOf(table, words.slice(i)), id: line };
    const match = word.startsWith("-") ? matchOf(word, words[i + 1] ?? "") : undefined;
    if (match) matches.push(words[i - 1] === "!" ? { ...match, negated: !match.negated } : match);
  }
  return { matches, action: { kind: "next" }, id: line };
}

function parseSaved(text: string, family: LegacyFamily): Table[] {
  const tables: Table[] = [];
  for (const line of text.split("\n")) {
    // A comment is quoted, and may hold anything.
    const [first = "", second = "", ...rest] = line.match(/"(?:\\.|[^"\\])*"|\S+/g) ?? [];
    const [name, table] = [first.slice(1), tables.at(-1)];
    const hook = second === "-" ? undefined : name.toLowerCase();
    if (first.startsWith("*")) tables.push({ program: "iptables-legacy", family, name, chains: new Map() });
    if (first.startsWith(":")) table?.chains.set(name, { hook, dropPolicy: second === "DROP", rules: [] });
    if (first === "-A") table?.chains.get(second)?.rules.push(ruleOf(table, line, rest));
  }
  return tables;
}

/** To ask the program would load the legacy backend, and some programs choose their own backend by that. */
export function legacyFamilies(): LegacyFamily[] {
  return FAMILIES.filter((family) => {
    const path = `/proc/self/net/${family}_tables_names`;
    return existsSync(path) && readFileSync(path, "utf8") !== "";
  });
}

export async function readLegacyTables(): Promise<Table[]> {
  const reads = legacyFamilies().map(async (family) =>
    parseSaved(await output([`${family}tables-legacy-save`]), family),
  );
  return (await Promise.all(reads)).flat();
}

export async function removeFromLegacy(
  table: Table,
  chains: readonly string[],
  rules: readonly Rule[],
): Promise<void> {
  const script = [
    `*${table.name}`,
    // To declare a chain empties it.
    ...chains.map((chain) => `:${chain} - [0:0]`),
    ...rules.map(({ id }) => String(id).replace("-A", "-D")),
    ...chains.map((chain) => `-X ${chain}`),
    "COMMIT\n",
  ];
  await output([`${table.family}tables-legacy-restore`, "--wait=10", "--noflush"], script.join("\n"));
}
