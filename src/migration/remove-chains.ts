/** Takes kube-proxy's chains out of iptables, and leaves everyone else's. */
import { output } from "../host/programs.ts";
import { isKubeProxyChain, optionOf, type SavedRule, type SavedTable } from "./iptables.ts";

export const MARK_CHAIN = "KUBE-MARK-MASQ";

function mayStopForwarding({ chain, target }: SavedRule): boolean {
  return (
    /^(DROP|REJECT)$/.test(target) &&
    !/^(INPUT|OUTPUT|KUBE-FIREWALL)$/.test(chain) &&
    !isKubeProxyChain(chain)
  );
}

/** Chains that hold no Service and so never go stale, and that the node cannot do without. */
function stillNeeded({ name, chains, rules }: SavedTable, cniUsesMark: boolean): string[] {
  // Nothing else may be letting open connections past a firewall.
  if (name === "filter")
    return chains.get("FORWARD") === "DROP" || rules.some(mayStopForwarding) ? ["KUBE-FORWARD"] : [];
  // With externalSetMarkChain, portmap leaves its masquerade to kube-proxy's rules.
  const borrowed = rules.some(({ chain, target }) => target === MARK_CHAIN && !isKubeProxyChain(chain));
  return borrowed || cniUsesMark ? [MARK_CHAIN, "KUBE-POSTROUTING"] : [];
}

export interface Removal {
  readonly table: SavedTable;
  /** For iptables-restore. Empty if there is nothing to remove. */
  readonly commands: readonly string[];
  readonly kept: readonly string[];
}

export function planRemoval(table: SavedTable, cniUsesMark: boolean): Removal {
  const kept = stillNeeded(table, cniUsesMark).filter((chain) => table.chains.has(chain));
  const doomed = new Set(
    [...table.chains.keys()].filter((chain) => isKubeProxyChain(chain) && !kept.includes(chain)),
  );
  const usesIpSet = (line: string): boolean => optionOf(line, "--match-set") !== undefined;
  const rules = table.rules.filter(
    ({ chain, target, line }) =>
      !doomed.has(chain) && (doomed.has(target) || (kept.includes(chain) && usesIpSet(line))),
  );
  const commands = [
    // To declare a chain empties it.
    ...Array.from(doomed, (chain) => `:${chain} - [0:0]`),
    ...rules.map(({ line }) => line.replace("-A", "-D")),
    ...Array.from(doomed, (chain) => `-X ${chain}`),
  ];
  return { table, commands, kept };
}

/** In one transaction. */
export async function removeChains({ table, commands }: Removal): Promise<void> {
  const script = [`*${table.name}`, ...commands, "COMMIT", ""].join("\n");
  await output([`${table.program}-restore`, "--wait=10", "--noflush"], script);
}
