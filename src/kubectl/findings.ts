import type { Finding } from "../model/finding.ts";
import { groupBy } from "./each-node.ts";

export type Check = Finding & { readonly check: string };

export interface GroupedCheck extends Check {
  readonly nodes: readonly string[];
  /** Each node's own words, where they are not the same as `detail`. */
  readonly variants: Readonly<Record<string, string>>;
}

/** Process ids, cgroup ids, and the names that CNIs make up for pods' devices. */
const INCIDENTAL =
  /(?<=\b(?:process|cgroup) )\d+|(?<=\()\d+(?=\))|\b(?:veth|cali|lxc|eni|azv|gke)[0-9a-f]+\b/g;
/** Checks whose details hold counts that are never the same on two nodes. */
const COUNTING: readonly string[] = ["conntrack", "maps", "devices", "replies"];

function likeness({ check, result, detail, remedy }: Check): unknown {
  const general = (text: string): string =>
    text.replace(INCIDENTAL, "#").replace(COUNTING.includes(check) ? /\b\d[\d,]*\b/g : /$^/, "#");
  return [result, general(detail), general(remedy ?? "")];
}

/** One entry for the nodes that have the same finding, with each check's entries together. */
export function grouped(findings: readonly (Check & { readonly node: string })[]): GroupedCheck[] {
  return groupBy(findings, ({ check }) => check)
    .flatMap((ofCheck) => groupBy(ofCheck, likeness))
    .map((group) => {
      const { check, result, detail, remedy } = group[0];
      const differing = group.filter((each) => each.detail !== detail);
      const variants = groupBy(differing, ({ node }) => node).map((own) => [
        own[0].node,
        own.map((each) => each.detail).join(" "),
      ]);
      const nodes = [...new Set(group.map(({ node }) => node))];
      return { check, result, detail, remedy, nodes, variants: Object.fromEntries(variants) };
    });
}
