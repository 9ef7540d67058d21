/** Takes kube-proxy's rules out of netfilter, and leaves everyone else's. */

import { nextChain, rulesIn, type Table } from "../../netfilter/rules.ts";
import { readTables, removeChains, removeTable } from "../../netfilter/tables.ts";
import { KUBE_PROXY_TABLE } from "../shared/kube-proxy.ts";

export const MARK_CHAIN = "KUBE-MARK-MASQ";

/** By name, since the kubelet's KUBE-FIREWALL and kube-router's chains begin with KUBE- too. */
const KUBE_PROXY_CHAIN =
  /^KUBE-((SVC|SVL|EXT|XLB|FW|SEP)-[A-Z0-9]+|(EXTERNAL-)?SERVICES|NODEPORTS|NODE-PORT|LOAD-BALANCER|FORWARD|POSTROUTING|MARK-MASQ|(PROXY|SOURCE-RANGES)-FIREWALL|PROXY-CANARY|IPVS-(OUT-)?FILTER)$/;

/** Chains that hold no Service and so never go stale, and that the node cannot do without. */
function stillNeeded(table: Table, cniUsesMark: boolean): string[] {
  const others = rulesIn(table).filter(({ chain }) => !KUBE_PROXY_CHAIN.test(chain));
  if (table.name === "filter") {
    // Nothing else may be letting open connections past a firewall.
    const mayStopForwarding = others.some(
      ({ chain, rule }) => rule.action.kind === "drop" && !/^(INPUT|OUTPUT|KUBE-FIREWALL)$/.test(chain),
    );
    return mayStopForwarding || table.chains.get("FORWARD")?.dropPolicy ? ["KUBE-FORWARD"] : [];
  }
  // With externalSetMarkChain, portmap leaves its masquerade to kube-proxy's rules.
  const borrowed = others.some(({ rule }) => nextChain(rule) === MARK_CHAIN);
  return borrowed || cniUsesMark ? [MARK_CHAIN, "KUBE-POSTROUTING"] : [];
}

async function removeFrom(table: Table, cniUsesMark: boolean): Promise<string[]> {
  const kept = stillNeeded(table, cniUsesMark).filter((chain) => table.chains.has(chain));
  const doomed = new Set(
    [...table.chains.keys()].filter((chain) => KUBE_PROXY_CHAIN.test(chain) && !kept.includes(chain)),
  );
  const rules = rulesIn(table).filter(({ chain, rule }) => {
    const usesIpSet = kept.includes(chain) && rule.matches.some(({ field }) => field === "ipset");
    return !doomed.has(chain) && (usesIpSet || doomed.has(nextChain(rule) ?? ""));
  });
  if (doomed.size + rules.length > 0) await removeChains(table, [...doomed], rules);
  return kept;
}

/** Returns the names of the chains that it kept. */
export async function removeKubeProxyRules(cniUsesMark: boolean): Promise<string[]> {
  const kept: string[] = [];
  for (const table of await readTables(["filter", "nat", "mangle", KUBE_PROXY_TABLE])) {
    if (table.name === KUBE_PROXY_TABLE) await removeTable(table);
    else kept.push(...(await removeFrom(table, cniUsesMark)));
  }
  return [...new Set(kept)];
}
