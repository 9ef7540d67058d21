import { isDeepStrictEqual } from "node:util";
import type { NodePlan } from "../../plan/node.ts";
import { cidrKey } from "./layout.ts";
import type { Table } from "./table.ts";
import type { Tables } from "./tables.ts";

/** These maps are small, so they are compared with the kernel's own copy each time. */
function makeEqual<K, V>(table: Table<K, V>, wanted: Iterable<readonly [K, V]>): void {
  const surplus = new Map(Array.from(table.entries(), (entry) => [JSON.stringify(entry[0]), entry]));
  for (const [key, value] of wanted) {
    const id = JSON.stringify(key);
    if (!isDeepStrictEqual(surplus.get(id)?.[1], value)) table.set(key, value);
    surplus.delete(id);
  }
  for (const [key] of surplus.values()) table.delete(key);
}

/**
 * The node's addresses and pod ranges, or with `keepEntries` only missing addresses. Returns how many
 * writes that took.
 */
export function writeAddresses(
  { addresses, pod_cidrs }: Tables,
  plan: NodePlan,
  keepEntries: boolean,
): number {
  const before = addresses.writes + pod_cidrs.writes;
  if (keepEntries) {
    for (const [address, uses] of plan.addresses) if (!addresses.get(address)) addresses.set(address, uses);
  } else {
    makeEqual(addresses, plan.addresses);
    makeEqual(
      pod_cidrs,
      [...new Set(plan.podCidrs)].map((cidr) => [cidrKey(cidr), true] as const),
    );
  }
  return addresses.writes + pod_cidrs.writes - before;
}
