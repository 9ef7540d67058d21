/** What the daemon asks of the node before it changes anything, and what it sets there. */
import type { Logger } from "pino";
import type { Config } from "../config/config.ts";
import { whyUnsupported } from "../datapath/kernel-support.ts";
import { ruleset } from "../datapath/nftables/ruleset.ts";
import { lockState, refuseNewerLayout, refuseOtherNamespace } from "../datapath/state/load.ts";
import { Pins } from "../datapath/state/pins.ts";
import { Fault } from "../fault.ts";
import { requirePrivileges } from "../host/capabilities.ts";
import { unlessChosen } from "../host/conntrack.ts";
import { coverageProblems } from "../host/coverage.ts";
import { BPFFS, CGROUP2, locate } from "../host/mounts.ts";
import { applySysctls, forwardingProblems } from "../host/sysctls.ts";
import { loadNative, type Native } from "../native.ts";

export interface ClaimedNode {
  readonly native: Native;
  readonly pins: Pins;
  readonly cgroup: string;
  /** Keeps a second agent out. */
  readonly lock: { close(): void };
}

/** Throws a Fault if the agent cannot serve this node. */
export function claimNode(config: Config): ClaimedNode {
  requirePrivileges();
  const cgroup = locate(CGROUP2, config.cgroupRoot);
  const pins = new Pins(locate(BPFFS, config.bpfRoot));
  const native = loadNative();
  const lock = lockState(native, pins);
  refuseNewerLayout(pins);
  refuseOtherNamespace(native, pins);
  const cause = whyUnsupported(native, ruleset(config));
  if (cause) throw new Fault(cause);
  return { native, pins, cgroup, lock };
}

/** Writes the sysctls, and warns of what only the operator can mend. */
export function prepareNode({ native, cgroup }: ClaimedNode, config: Config, log: Logger): void {
  // In a pod these are read-only, and the init container has set them or said why not.
  for (const problem of applySysctls(unlessChosen(config.defaultSysctls))) log.debug(problem);
  const warnings = [
    ...applySysctls(config.sysctls),
    ...forwardingProblems(native.addresses()),
    ...coverageProblems(cgroup),
  ];
  for (const warning of warnings) log.warn(warning);
}
