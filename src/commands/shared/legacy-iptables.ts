import { dirname } from "node:path";
import type { Pins } from "../../datapath/state/pins.ts";
import { messageOf } from "../../fault.ts";
import { output } from "../../host/programs.ts";
import { OBJECT_PATH } from "../../native.ts";
import { legacyFamilies } from "../../netfilter/legacy.ts";

const SCRIPT = `${dirname(OBJECT_PATH)}/iptables-legacy.sh`;

/** Call it once the pins are gone. It only warns, since a node may have legacy tables and no program for them. */
export async function removeLegacyAcceptRules(pins: Pins): Promise<void> {
  if (legacyFamilies().length === 0) return;
  await output(["/bin/sh", SCRIPT, "--once", dirname(pins.root)]).catch((error: unknown) => {
    const cause = messageOf(error).trim().split("\n").at(-1);
    process.stderr.write(
      `Legacy iptables may still have Fairlead's ACCEPT rules (${cause}). Run: fairlead-iptables-legacy --once\n`,
    );
  });
}
