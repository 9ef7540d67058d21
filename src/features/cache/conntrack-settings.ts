/** Conntrack misses most segments of a cached connection, and bears with that only under these settings. */
import { readFileSync } from "node:fs";
import { codeOf } from "../../fault.ts";
import { CONNTRACK, type Sysctls } from "../../host/sysctls.ts";

const [LIBERAL, ...OTHER_SETTINGS] = [
  "tcp_be_liberal",
  "tcp_ignore_invalid_rst",
  "tcp_timeout_unacknowledged",
].map((name) => CONNTRACK + name) as [string, ...string[]];

export const WHY_NO_TCP: string =
  "TCP stays on the stack, since nf_conntrack_tcp_be_liberal is 0, or another setting that the agent's log names is too low";

/** With no conntrack, nothing minds. */
function isBelow(path: string, least: number): boolean {
  try {
    return Number(readFileSync(path, "utf8")) < least;
  } catch (error) {
    return codeOf(error) !== "ENOENT";
  }
}

export function whyNoTcp(wanted: Sysctls): string | undefined {
  if (isBelow(LIBERAL, 1)) return `${LIBERAL} is 0. Set it to 1, or pass --conntrack-tcp-be-liberal`;
  const low = OTHER_SETTINGS.find((path) => isBelow(path, Number(wanted[path])));
  return low && `${low} is too low. Set it to ${wanted[low]}`;
}
