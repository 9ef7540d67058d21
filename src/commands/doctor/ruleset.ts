import { TABLE } from "../../datapath/nftables/sets.ts";
import { type Finding, notChecked, SEE_THE_NODE } from "../../model/finding.ts";
import { readLegacyTables } from "../../netfilter/legacy.ts";
import { readNftTables } from "../../netfilter/nftables.ts";
import type { Table } from "../../netfilter/rules.ts";
import { withNftables } from "../../netfilter/tables.ts";

export interface Ruleset {
  /** All but Fairlead's own. */
  readonly tables: readonly Table[];
  /** Says so if the node may have more rules than these. */
  readonly unread: readonly Finding[];
}

export async function readRuleset(): Promise<Ruleset> {
  const tables = withNftables((nftables) => readNftTables(nftables, ({ name }) => name !== TABLE.name));
  const legacy = await readLegacyTables().catch(() => undefined);
  return {
    tables: [...tables, ...(legacy ?? [])],
    unread: legacy
      ? []
      : [notChecked("The rules of legacy iptables cannot be read from here.", SEE_THE_NODE)],
  };
}
