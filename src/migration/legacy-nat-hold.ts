/**
 * The kernel stops translating open connections when a family's last NAT rule goes. Fairlead's table has such rules,
 * but the legacy packet path has no table. There, a rule that no packet reaches stands in for kube-proxy's for a while.
 */
import { TABLE } from "../datapath/nftables/sets.ts";
import { output } from "../host/programs.ts";
import { isKubeProxyChain, type SavedTable } from "./iptables.ts";
import { deleteTable, KUBE_PROXY_TABLE, listTable, type NftTable, nftTables } from "./nftables.ts";

const HOLD: NftTable = { family: "inet", name: "fairlead-take-over" };
const NFT_FAMILIES: Readonly<Record<string, readonly string[]>> = {
  ip: ["IPv4"],
  ip6: ["IPv6"],
  inet: ["IPv4", "IPv6"],
};

/** kube-proxy has its masquerade rule also in a family with no Service, so of its rules only DNAT counts. */
interface NatUse {
  readonly family: string;
  readonly byKubeProxy: boolean;
}

function usesInIptables({ family, rules }: SavedTable): NatUse[] {
  return rules
    .filter(({ chain, target }) =>
      (isKubeProxyChain(chain) ? /^DNAT$/ : /^(MASQUERADE|[SD]NAT)$/).test(target),
    )
    .map(({ chain }) => ({ family, byKubeProxy: isKubeProxyChain(chain) }));
}

async function usesInNftables(table: NftTable): Promise<NatUse[]> {
  const byKubeProxy = table.name === KUBE_PROXY_TABLE;
  // iptables-save has shown this one.
  if (table.name === "nat") return [];
  const uses = byKubeProxy ? /\sdnat\s/ : /^[^"\n]*\s(masquerade|[sd]nat)\s/m;
  // A table that cannot be listed counts the way that makes us hold NAT.
  if (
    !(await listTable(table).then(
      (text) => uses.test(text),
      () => byKubeProxy,
    ))
  )
    return [];
  return (NFT_FAMILIES[table.family] ?? []).map((family) => ({ family, byKubeProxy }));
}

/** Whether some family has NAT rules of kube-proxy, and of no one else. */
async function wouldLoseNat(saved: readonly SavedTable[], tables: readonly NftTable[]): Promise<boolean> {
  const uses = [...saved.flatMap(usesInIptables), ...(await Promise.all(tables.map(usesInNftables))).flat()];
  const covered = new Set(uses.filter(({ byKubeProxy }) => !byKubeProxy).map(({ family }) => family));
  return uses.some(({ family }) => !covered.has(family));
}

export async function holdNatIfNeeded(
  saved: readonly SavedTable[],
  tables: readonly NftTable[],
): Promise<void> {
  if (tables.some(({ name }) => name === TABLE.name) || !(await wouldLoseNat(saved, tables))) return;
  const chain = "chain hold { type nat hook postrouting priority srcnat; return; masquerade; }";
  await output(["nft", `table ${HOLD.family} ${HOLD.name} { ${chain}; }`]);
}

export async function isNatHeld(): Promise<boolean> {
  return (await nftTables()).some(({ name }) => name === HOLD.name);
}

export async function releaseNat(): Promise<void> {
  if (await isNatHeld()) await deleteTable(HOLD);
}
