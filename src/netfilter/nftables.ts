/** nftables and iptables-nft, through netlink. An `nft` program that is older than a table's writer can crash on it. */
import type { ListedChain, Nftables, NftTableName } from "../native-nftables.ts";
import { readRule } from "./nft-rule.ts";
import type { Chain, Table } from "./rules.ts";

const HOOKS: readonly string[] = ["prerouting", "input", "forward", "output", "postrouting"];
const DROP = 0;
const IPTABLES_NAMES: readonly string[] = ["filter", "nat", "mangle", "raw", "security"];

function emptyChain({ hook, policy }: ListedChain): Chain {
  return { hook: HOOKS[hook ?? -1], dropPolicy: policy === DROP, rules: [] };
}

/** All chains of the table, or only the one that is named. */
export function readChains(nftables: Nftables, table: NftTableName, name?: string): Map<string, Chain> {
  // The kernel lists the chains of the whole family.
  const listed = nftables.chains(table, name).filter((chain) => chain.table === table.name);
  const chains = new Map(listed.map((chain) => [chain.name, emptyChain(chain)]));
  for (const listedRule of nftables.rules(table, name)) {
    for (const rule of readRule(table, listedRule, (set) => nftables.elements(table, set)))
      chains.get(listedRule.chain)?.rules.push(rule);
  }
  return chains;
}

export function readNftTables(nftables: Nftables, wanted: (table: NftTableName) => boolean): Table[] {
  return nftables
    .tables()
    .filter((table) => !table.dormant && wanted(table))
    .map(({ family, name }) => {
      const chains = readChains(nftables, { family, name });
      // iptables names each base chain after its hook, in capitals.
      const byIptables =
        family !== "inet" &&
        IPTABLES_NAMES.includes(name) &&
        [...chains].every(([chain, { hook }]) => !hook || chain === hook.toUpperCase());
      return { family, name, program: byIptables ? "iptables" : "nftables", chains };
    });
}
