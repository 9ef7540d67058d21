import { rmSync } from "node:fs";
import { DeviceHooks } from "../../datapath/attach/device-hooks.ts";
import { Links } from "../../datapath/attach/links.ts";
import { removeTable } from "../../datapath/nftables/table.ts";
import { lockState } from "../../datapath/state/load.ts";
import { removeOldMacvlans, removeOldRoutes } from "../../datapath/state/old-wiring.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { endRestoredUdp, IN_USE } from "../../features/keep/flows.ts";
import { requirePrivileges } from "../../host/capabilities.ts";
import { BPFFS, locate } from "../../host/mounts.ts";
import { loadNative } from "../../native.ts";
import { removeLegacyAcceptRules } from "./legacy-iptables.ts";

/** Removes Fairlead's routes, hooks, table, maps and pins. It reads no map, so it works on state of any layout. */
export async function removeFairlead(bpfRoot: string | undefined, qdiscs: "delete" | "keep"): Promise<Pins> {
  requirePrivileges();
  const native = loadNative();
  const pins = new Pins(locate(BPFFS, bpfRoot));
  const lock = lockState(native, pins);
  try {
    removeOldRoutes(native);
    const links = new Links(native, pins);
    for (const name of links.names()) links.remove(name);
    const hooks = new DeviceHooks(native, pins);
    for (const { index } of native.links()) {
      if (qdiscs === "delete") hooks.release(index);
      else hooks.detachAll(index);
    }
    removeOldMacvlans(native);
    await removeTable(native, pins);
    if (pins.has("", IN_USE)) endRestoredUdp(native);
    rmSync(pins.root, { recursive: true });
  } finally {
    lock.close();
  }
  await removeLegacyAcceptRules(pins);
  return pins;
}
