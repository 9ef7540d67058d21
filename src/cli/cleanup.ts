import { rmSync } from "node:fs";
import { DeviceHooks } from "../datapath/device-hooks.ts";
import { BPFFS, locate, requirePrivileges } from "../datapath/host.ts";
import { Links } from "../datapath/links.ts";
import { lockState } from "../datapath/load.ts";
import { Pins } from "../datapath/pins.ts";
import { loadNative } from "../native.ts";

/** Takes all of ours out of the kernel. It reads no map, so it works on state of any layout. */
export function cleanup(bpfRoot: string | undefined): void {
  requirePrivileges();
  const native = loadNative();
  const pins = new Pins(locate(BPFFS, bpfRoot));
  const lock = lockState(native, pins);
  try {
    const links = new Links(native, pins);
    for (const name of links.names()) links.remove(name);
    const hooks = new DeviceHooks(native, pins);
    for (const { index } of native.links()) hooks.release(index);
    rmSync(pins.root, { recursive: true });
  } finally {
    lock.close();
  }
  process.stdout.write(`Nothing of Fairlead is left in ${pins.root} or on this node's devices.\n`);
}
