import { existsSync, readFileSync } from "node:fs";
import { codeOf } from "../fault.ts";
import { output } from "../host/programs.ts";
import type { Family } from "../model/records.ts";
import { type Finding, notChecked } from "./finding.ts";
import { parseIptables } from "./iptables.ts";
import { parseNft } from "./nft.ts";
import type { RuleTable } from "./rules.ts";

export interface Ruleset {
  readonly tables: readonly RuleTable[];
  /** Says so if the node may have more rules than these. */
  readonly unread: readonly Finding[];
}

export const IPTABLES = { IPv4: ["iptables", "ip"], IPv6: ["ip6tables", "ip6"] } as const;

/** Legacy tables are the only ones that nft cannot list. */
export function hasLegacyTables(prefix: string): boolean {
  const path = `/proc/self/net/${prefix}_tables_names`;
  try {
    return existsSync(path) && readFileSync(path, "utf8") !== "";
  } catch {
    return true;
  }
}

async function readIptables(
  family: Family,
): Promise<{ shared: RuleTable[]; legacy: RuleTable[] | undefined }> {
  const [program, prefix] = IPTABLES[family];
  const usual = await output([`${program}-save`]).catch(() => undefined);
  const overNft = usual?.includes("(nf_tables)");
  const shared = usual && overNft ? parseIptables(usual, program, family) : [];
  if (!hasLegacyTables(prefix)) return { shared, legacy: [] };
  const legacy = usual && !overNft ? usual : await output([`${program}-legacy-save`]).catch(() => undefined);
  return {
    shared,
    legacy: legacy === undefined ? undefined : parseIptables(legacy, `${program}-legacy`, family),
  };
}

export async function readRuleset(): Promise<Ruleset> {
  const gaps: string[] = [];
  const [nft, ...iptables] = await Promise.all([
    // Terse, since the elements of kube-proxy's sets can take long to list.
    output(["nft", "-j", "-t", "list", "ruleset"])
      .then(parseNft)
      .catch((error: unknown): RuleTable[] => {
        gaps.push(codeOf(error) === "ENOENT" ? "nft is not on PATH" : "nft could not list the rules");
        return [];
      }),
    readIptables("IPv4"),
    readIptables("IPv6"),
  ]);
  if (iptables.some(({ legacy }) => !legacy)) gaps.push("the legacy iptables rules could not be listed");
  // nft lists the tables of iptables-nft too, but without the options of their matches.
  const shared = iptables.flatMap((read) => read.shared);
  const own = nft.filter(
    (table) =>
      !shared.some(({ name, families }) => name === table.name && families.join() === table.families.join()),
  );
  const remedy =
    "Run doctor as root on the node, or read there: nft list ruleset; iptables-save; ip6tables-save";
  return {
    tables: [...own, ...shared, ...iptables.flatMap(({ legacy }) => legacy ?? [])],
    unread: gaps.length > 0 ? [notChecked(`${gaps.join(", and ")}.`, remedy)] : [],
  };
}
