import { existsSync } from "node:fs";
import type { Limits } from "../../datapath/maps/sizes.ts";
import { loadDatapath, lockState, refuseOtherNamespace } from "../../datapath/state/load.ts";
import type { Pins } from "../../datapath/state/pins.ts";
import type { Native } from "../../native.ts";
import { KEEP_OBJECT_PATH } from "./maps.ts";

/** Only a process with CAP_SYS_ADMIN can load a program that calls into a module. */
export function needsPreload(): boolean {
  return ["nf_conntrack", "nf_nat"].some((module) => existsSync(`/sys/kernel/btf/${module}`));
}

/** Pins keep's programs, and so the maps, for an unprivileged agent with the same limits. It attaches nothing. */
export async function preload(native: Native, pins: Pins, limits: Limits): Promise<void> {
  const lock = lockState(native, pins);
  try {
    refuseOtherNamespace(native, pins);
    const loaded = await loadDatapath(native, pins, limits);
    await loaded.addObject(KEEP_OBJECT_PATH);
    loaded.close();
  } finally {
    lock.close();
  }
}
