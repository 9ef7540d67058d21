/** nftables and iptables-nft, through netlink. An `nft` program that is older than a table's writer can crash on it. */
import { setTimeout as sleep } from "node:timers/promises";
import type { ListedChain, Nftables, NftTableName } from "../native-nftables.ts";
import { readRule } from "./nft-rule.ts";
import type { Chain, Table } from "./rules.ts";

const HOOKS: readonly string[] = ["prerouting", "input", "forward", "output", "postrouting"];
const DROP = 0;
/** Long enough for a packet to leave a table, even on a virtual CPU that has to wait. */
const PASSAGE_MS = 200;
const IPTABLES_NAMES: readonly string[] = ["filter", "nat", "mangle", "raw", "security"];

function emptyChain({ hook, policy }: ListedChain): Chain {
  return { hook: HOOKS[hook ?? -1], dropPolicy: policy === DROP, rules: [] };
}

/** The kernel lists the chains of the whole family. */
export function listChains(nftables: Nftables, table: NftTableName, name?: string): ListedChain[] {
  return nftables.chains(table, name).filter((chain) => chain.table === table.name);
}

/** All chains of the table, or only the one that is named. */
export function readChains(nftables: Nftables, table: NftTableName, name?: string): Map<string, Chain> {
  const chains = new Map(listChains(nftables, table, name).map((chain) => [chain.name, emptyChain(chain)]));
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

/** A packet that is amid a table's rules when it is deleted finds the maps empty, and is dropped. So none is let in first. */
export async function deleteTable(nftables: Nftables, table: NftTableName): Promise<void> {
  const baseChains = listChains(nftables, table).filter(({ hook }) => hook !== undefined);
  nftables.commit(
    table,
    baseChains.map(({ name }) => ({ op: "flush chain", chain: name })),
  );
  await sleep(PASSAGE_MS);
  nftables.commit(table, [{ op: "delete table" }]);
}
