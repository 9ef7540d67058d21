import type { Config } from "../../config/config.ts";
import { whyUnsupported } from "../../datapath/kernel-support.ts";
import { ruleset } from "../../datapath/nftables/ruleset.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { messageOf } from "../../fault.ts";
import { needsPreload, preload } from "../../features/keep/preload.ts";
import { BPFFS, locate } from "../../host/mounts.ts";
import { loadNative } from "../../native.ts";

/** For --init-only: loads what an unprivileged agent cannot. Returns warnings, since the agent serves without it. */
export async function preloadPrograms(config: Config): Promise<string[]> {
  try {
    const native = loadNative();
    // The check has the kernel load its modules. The agent says what a kernel lacks.
    if (whyUnsupported(native, ruleset(config)) || !needsPreload()) return [];
    await preload(native, new Pins(locate(BPFFS, config.bpfRoot)), config);
    return [];
  } catch (error) {
    return [`The agent may be unable to keep clients' addresses. ${messageOf(error)}`];
  }
}
