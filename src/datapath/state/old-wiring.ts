/** The routing rules, routes and devices that release 0.2.0 added to a node. It is released, so these never change. */
import { codeOf } from "../../fault.ts";
import { FAMILIES } from "../../model/address.ts";
import type { Link, Native, Rule } from "../../native.ts";

/** The others add 100,000 times a protocol's number, and a port. */
const FIRST_TABLE = 400_000_000;
const PROTOCOLS: readonly number[] = [6, 17, 132];
/** The rules' priorities. */
const [SKIP, LOOK_UP, END] = [4001, 4002, 4003];
/** The kernel lacks the family, or policy routing in it, or the route has gone. */
const HARMLESS: readonly string[] = ["EAFNOSUPPORT", "EOPNOTSUPP", "ENOTSUP", "ESRCH"];

function isOldTable(table: number): boolean {
  return table === FIRST_TABLE || PROTOCOLS.includes(Math.floor((table - FIRST_TABLE) / 100_000));
}

function isOldRule({ priority, table, goto }: Rule): boolean {
  if (priority === LOOK_UP) return isOldTable(table);
  return table === 0 && ((priority === SKIP && goto === END) || (priority === END && goto === 0));
}

function ifThere<T>(call: () => T): T | undefined {
  try {
    return call();
  } catch (error) {
    if (HARMLESS.includes(codeOf(error) ?? "")) return undefined;
    throw error;
  }
}

export function removeOldRoutes(native: Native): void {
  for (const family of FAMILIES) {
    const rules = ifThere(() => native.rules(family).filter(isOldRule)) ?? [];
    // The lookups go first, since the other rules limit them.
    for (const rule of rules.sort((a, b) => b.table - a.table)) native.deleteRule(family, rule);
    for (const route of native.routes(family))
      if (isOldTable(route.table)) ifThere(() => native.deleteRoute(route));
  }
}

/** There was one on each pod's veth that had a tc policy. */
export function isOldMacvlan({ kind, name, mac }: Link): boolean {
  return kind === "macvlan" && mac === "02:fa:14:1e:ad:00" && name.startsWith("fairlead");
}

export function removeOldMacvlans(native: Native): void {
  for (const { index } of native.links().filter(isOldMacvlan)) native.deleteLink(index);
}
