import { FAMILIES } from "../model/address.ts";
import type { Native } from "../native.ts";

/** The indexes of the devices that the default routes lead out of. */
export function defaultDevices(native: Native): number[] {
  return FAMILIES.flatMap((family) => native.defaultDevices(family));
}
