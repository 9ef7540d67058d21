/** What the commands ask of netfilter. The agent, which starts no program, uses only nftables.ts. */
import { isDeepStrictEqual } from "node:util";
import { loadNative } from "../native.ts";
import type { Nftables, NftCommand, NftTableName } from "../native-nftables.ts";
import { readLegacyTables, removeFromLegacy } from "./legacy.ts";
import { deleteTable, readChains, readNftTables } from "./nftables.ts";
import type { Rule, Table } from "./rules.ts";

export function withNftables<T>(use: (nftables: Nftables) => T): T {
  const nftables = loadNative().openNftables();
  try {
    return use(nftables);
  } finally {
    nftables.close();
  }
}

/** The tables of these names, in every family and both backends. */
export async function readTables(names: readonly string[]): Promise<Table[]> {
  const wanted = ({ name }: NftTableName): boolean => names.includes(name);
  return [
    ...withNftables((nftables) => readNftTables(nftables, wanted)),
    ...(await readLegacyTables()).filter(wanted),
  ];
}

export async function removeTable(table: Table): Promise<void> {
  const nftables = loadNative().openNftables();
  await deleteTable(nftables, table).finally(() => nftables.close());
}

/** Deletes the chains, and the rules of other chains, in one transaction. */
export async function removeChains(
  table: Table,
  chains: readonly string[],
  rules: readonly { chain: string; rule: Rule }[],
): Promise<void> {
  if (table.program === "iptables-legacy")
    return removeFromLegacy(
      table,
      chains,
      rules.map(({ rule }) => rule),
    );
  withNftables((nftables) => {
    // Handles begin anew when a table is restored, so the rules are deleted only if they are still the same.
    const generation = nftables.generation();
    for (const { chain, rule } of rules) {
      if (
        !isDeepStrictEqual(
          readChains(nftables, table, chain)
            .get(chain)
            ?.rules.find(({ id }) => id === rule.id),
          rule,
        )
      )
        throw new Error(`the chain ${chain} has changed meanwhile`);
    }
    const commands: NftCommand[] = [
      ...rules.map(({ chain, rule }): NftCommand => ({ op: "delete rule", chain, handle: Number(rule.id) })),
      ...chains.map((chain): NftCommand => ({ op: "flush chain", chain })),
      ...chains.map((chain): NftCommand => ({ op: "delete chain", chain })),
    ];
    nftables.commit(table, commands, { generation });
  });
}
