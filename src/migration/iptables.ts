/** The node's iptables tables as text, in both families and both backends, and which of their chains are kube-proxy's. */
import { existsSync } from "node:fs";
import { hasLegacyTables, IPTABLES } from "../doctor/ruleset.ts";
import { Fault } from "../fault.ts";
import { output } from "../host/programs.ts";
import { FAMILIES } from "../model/address.ts";
import type { Family } from "../model/records.ts";

export interface SavedRule {
  readonly chain: string;
  /** Its target, or the chain that it jumps to. Empty if it has neither. */
  readonly target: string;
  /** As iptables-save prints it. */
  readonly line: string;
}

export interface SavedTable {
  /** Such as ip6tables-nft. */
  readonly program: string;
  readonly family: Family;
  readonly name: string;
  /** Each chain with its policy, which is "-" unless the chain is built in. */
  readonly chains: ReadonlyMap<string, string>;
  readonly rules: readonly SavedRule[];
}

/** By name, since the kubelet's KUBE-FIREWALL and kube-router's chains begin with KUBE- too. */
const KUBE_PROXY_CHAIN =
  /^KUBE-((SVC|SVL|EXT|XLB|FW|SEP)-[A-Z0-9]+|(EXTERNAL-)?SERVICES|NODEPORTS|NODE-PORT|LOAD-BALANCER|FORWARD|POSTROUTING|MARK-MASQ|(PROXY|SOURCE-RANGES)-FIREWALL|PROXY-CANARY|IPVS-(OUT-)?FILTER)$/;

export function isKubeProxyChain(name: string): boolean {
  return KUBE_PROXY_CHAIN.test(name);
}

/** The word after an option. A comment is quoted, and may hold anything. */
export function optionOf(line: string, option: string): string | undefined {
  const words: string[] = line.match(/"(?:\\.|[^"\\])*"|\S+/g) ?? [];
  const index = words.indexOf(option);
  return index < 0 ? undefined : words[index + 1];
}

export function parseSaved(text: string, program: string, family: Family): SavedTable[] {
  return text
    .split(/^\*/m)
    .slice(1)
    .map((section) => {
      const lines = section.split("\n");
      const chains = [...section.matchAll(/^:(\S+) (\S+)/gm)].map(
        ([, name = "", policy = ""]) => [name, policy] as const,
      );
      const rules = lines
        .filter((line) => line.startsWith("-A "))
        .map((line) => ({
          chain: optionOf(line, "-A") ?? "",
          target: optionOf(line, "-j") ?? optionOf(line, "-g") ?? "",
          line,
        }));
      return { program, family, name: lines[0] ?? "", chains: new Map(chains), rules };
    });
}

async function save(program: string, family: Family): Promise<SavedTable[]> {
  const text = await output([`${program}-save`]);
  const [, unread] = /^# Table `(nat|filter|mangle)' is incompatible/m.exec(text) ?? [];
  if (unread) throw new Fault(`${program}-save cannot read the table ${unread}, which a newer program wrote`);
  return parseSaved(text, program, family);
}

export async function savedTables(): Promise<SavedTable[]> {
  const families = FAMILIES.filter((family) => family === "IPv4" || existsSync("/proc/self/net/if_inet6"));
  const reads = families.flatMap((family) => {
    const [program, prefix] = IPTABLES[family];
    // To ask the legacy backend would load it, and some programs choose their backend by that.
    const backends = hasLegacyTables(prefix) ? ["nft", "legacy"] : ["nft"];
    return backends.map((backend) => save(`${program}-${backend}`, family));
  });
  return (await Promise.all(reads)).flat();
}
