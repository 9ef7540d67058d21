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

export function writeNodeMaps(tables: Tables, plan: NodePlan): void {
  makeEqual(tables.addresses, plan.addresses);
  makeEqual(
    tables.pod_cidrs,
    [...new Set(plan.podCidrs)].map((cidr) => [cidrKey(cidr), true] as const),
  );
  makeEqual(
    tables.devices,
    plan.devices.map((device) => [device.link.index, device.entry] as const),
  );
}

/** Until the Node is known, an earlier run's entries are better informed than a plan made without it. */
export function addMissingEntries(tables: Tables, plan: NodePlan): void {
  for (const { link, entry } of plan.devices) {
    if (!tables.devices.get(link.index)) tables.devices.set(link.index, entry);
  }
  for (const [address, uses] of plan.addresses) {
    if (!tables.addresses.get(address)) tables.addresses.set(address, uses);
  }
}
