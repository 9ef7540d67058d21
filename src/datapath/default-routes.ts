import { FAMILIES } from "../model/address.ts";
import type { Family } from "../model/records.ts";
import type { Native } from "../native.ts";

/** Addresses that are reserved for documentation, and so have no route of their own. */
const ELSEWHERE: Readonly<Record<Family, string>> = { IPv4: "192.0.2.254", IPv6: "3fff::1" };

export function defaultDevice(native: Native, family: Family): number | undefined {
  return native.findRoute(ELSEWHERE[family])?.index;
}

/** The indexes of the devices that the default routes lead out of. */
export function defaultDevices(native: Native): number[] {
  return FAMILIES.flatMap((family) => defaultDevice(native, family) ?? []);
}
