import { existsSync, readFileSync } from "node:fs";
import { loadNative } from "../native.ts";
import type { NftCommand } from "../native-nftables.ts";
import { ifReadable } from "./processes.ts";
import { CONNTRACK, type Sysctls } from "./sysctls.ts";

const KERNEL_DEFAULTS: Sysctls = {
  [`${CONNTRACK}tcp_timeout_established`]: "432000",
  [`${CONNTRACK}tcp_timeout_close_wait`]: "60",
};

/** Leaves out each timeout that the node's owner has already changed. */
export function unlessChosen(defaults: Sysctls): Sysctls {
  const chosen = (path: string): boolean => {
    const [usual, present] = [KERNEL_DEFAULTS[path], ifReadable(() => readFileSync(path, "utf8").trim())];
    return usual !== undefined && present !== undefined && present !== usual;
  };
  return Object.fromEntries(Object.entries(defaults).filter(([path]) => !chosen(path)));
}

/** After a boot, the settings exist only once a rule has needed the module. To check such a rule is enough. */
export function loadConntrack(): void {
  if (existsSync(`${CONNTRACK}max`)) return;
  const readState = { kind: "ct", key: 0, to: 1 };
  const commands: NftCommand[] = [
    { op: "add table" },
    { op: "add chain", chain: "trial" },
    { op: "add rule", chain: "trial", expressions: [readState] },
  ];
  // If this fails, each setting that is then missing gets a warning.
  ifReadable(() =>
    loadNative().openNftables().commit({ family: "ip", name: "fairlead-trial" }, commands, { dryRun: true }),
  );
}
