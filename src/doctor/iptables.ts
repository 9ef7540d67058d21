import type { Family } from "../model/records.ts";
import {
  type Action,
  inPorts,
  inRange,
  isDevice,
  type Match,
  negate,
  type Rule,
  type RuleTable,
} from "./rules.ts";

/** Reads the output of `iptables-save`. */

const ACTIONS: ReadonlyMap<string, Action> = new Map([
  ["ACCEPT", "accept"],
  ["DROP", "drop"],
  ["REJECT", "drop"],
  ["RETURN", "return"],
  ["NFQUEUE", "unknown"],
]);

function matchOf(option: string, value: string): Match {
  return (packet) => {
    switch (option) {
      case "-m":
        return /^(comment|conntrack|state|tcp|udp|multiport)$/.test(value) || undefined;
      case "--comment":
        return true;
      case "-s":
        return inRange(packet.src, value);
      case "-d":
        return inRange(packet.dst, value);
      case "-i":
        return isDevice(packet.iif, value, "+");
      case "-o":
        return isDevice(packet.oif, value, "+");
      case "-p":
        return value === packet.protocol;
      case "--dport":
      case "--dports":
        return packet.dport === undefined
          ? undefined
          : value.split(",").some((ports) => inPorts(packet.dport, ports));
      case "--state":
      case "--ctstate":
        return value.split(",").includes("NEW");
      default:
        return undefined;
    }
  };
}

function ruleOf(words: readonly string[]): Rule[] {
  const matches: Match[] = [];
  for (const [i, word] of words.entries()) {
    const value = words[i + 1] ?? "";
    // A target that is no chain, such as LOG, is an empty chain here.
    if (word === "-j" || word === "-g")
      return [{ matches, action: ACTIONS.get(value) ?? { chain: value, returns: word === "-j" } }];
    if (!word.startsWith("-")) continue;
    const match = matchOf(word, value);
    matches.push(words[i - 1] === "!" ? negate(match) : match);
  }
  return [];
}

export function parseIptables(text: string, program: string, family: Family): RuleTable[] {
  const tables: RuleTable[] = [];
  for (const line of text.split("\n")) {
    const [first = "", second = "", ...rest] = line.match(/"(?:\\.|[^"\\])*"|\S+/g) ?? [];
    const name = first.slice(1);
    const chains = tables.at(-1)?.chains;
    if (first.startsWith("*"))
      tables.push({
        label: `${program} table ${name}`,
        program,
        name,
        families: [family],
        chains: new Map(),
      });
    if (first.startsWith(":"))
      chains?.set(name, {
        hook: second === "-" ? undefined : name.toLowerCase(),
        policy: second === "DROP" ? "drop" : "accept",
        rules: [],
      });
    // Our own rules accept no new flow but a translated one.
    if (first === "-A" && second !== "FAIRLEAD-FORWARD") chains?.get(second)?.rules.push(...ruleOf(rest));
  }
  return tables;
}
