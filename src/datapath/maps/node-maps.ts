import type { NodePlan } from "../../plan/node.ts";
import { cidrKey } from "./layout.ts";
import type { Table } from "./table.ts";
import type { Tables } from "./tables.ts";

/** These maps are small, so they are compared with the kernel's own copy each time. */
export function makeEqual<K, V>(table: Table<K, V>, wanted: Iterable<readonly [K, V]>): void {
  const surplus = new Map(Array.from(table.entries(), (entry) => [JSON.stringify(entry[0]), entry]));
  for (const [key, value] of wanted) {
    if (!surplus.delete(JSON.stringify(key)) || !table.holds(key, value)) table.set(key, value);
  }
  for (const [key] of surplus.values()) table.delete(key);
}

/**
 * Writes all of the plan but the devices. With `keepEntries`, of what depends on the Node it writes only missing
 * addresses. Returns how many writes that took.
 */
export function writeNode(
  { addresses, pod_cidrs, wiring }: Tables,
  plan: NodePlan,
  keepEntries: boolean,
): number {
  const writes = (): number => addresses.writes + pod_cidrs.writes + wiring.writes;
  const before = writes();
  if (keepEntries) {
    for (const [address, uses] of plan.addresses) if (!addresses.get(address)) addresses.set(address, uses);
  } else {
    makeEqual(addresses, plan.addresses);
    makeEqual(
      pod_cidrs,
      [...new Set(plan.podCidrs)].map((cidr) => [cidrKey(cidr), true] as const),
    );
  }
  makeEqual(wiring, [[0, plan.wiring]]);
  return writes() - before;
}
