import { readFileSync } from "node:fs";
import type { Logger } from "pino";
import { now, SECOND } from "../clock.ts";
import { switchFastPath } from "../datapath/attach/fast-path.ts";
import type { Loaded } from "../datapath/state/load.ts";
import { codeOf, messageOf } from "../fault.ts";
import { CONNTRACK, type Sysctls } from "../host/sysctls.ts";

const EVERY_MS = 1000;
/** Shortcuts are learnt for this long after the agent last looked for other programs on the devices. */
const LEASE_NS = 5n * SECOND;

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

/** Why conntrack would not bear with missing most of a connection's segments. */
function whyNoTcp(wanted: Sysctls): string | undefined {
  if (isBelow(LIBERAL, 1)) return `${LIBERAL} is 0. Set it to 1, or pass --conntrack-tcp-be-liberal`;
  const low = OTHER_SETTINGS.find((path) => isBelow(path, Number(wanted[path])));
  return low && `${low} is too low. Set it to ${wanted[low]}`;
}

export interface FastPathParts {
  readonly loaded: Loaded;
  readonly options: { readonly fastPath: boolean; readonly sysctls: Sysctls };
  /** Looks for the programs of others that no event tells of. */
  readonly checkDevices: () => void;
  readonly log: Logger;
}

/** Switches the fast path, renews its lease, and keeps TCP on it only while conntrack allows that. */
export function governFastPath({ loaded, options, checkDevices, log }: FastPathParts): { close(): void } {
  const { fast_path } = loaded.tables;
  let warned: string | undefined;
  const warn = (problem: string | undefined): void => {
    if (problem && problem !== warned) log.warn(problem);
    warned = problem;
  };
  const renew = (): void => {
    try {
      checkDevices();
      const why = whyNoTcp(options.sysctls);
      // Past the table's count of writes, which should stand still on an idle node.
      fast_path.map.update(...fast_path.encode(0, { until: now() + LEASE_NS, udp: true, tcp: !why }));
      warn(why && `TCP stays off the fast path, since ${why}.`);
    } catch (error) {
      warn(`The fast path pauses: ${messageOf(error)}`);
    }
  };
  if (options.fastPath) renew();
  else if (fast_path.get(0)?.udp) fast_path.set(0, { until: 0n, udp: false, tcp: false });
  switchFastPath(loaded, options.fastPath);
  const timer = options.fastPath ? setInterval(renew, EVERY_MS) : undefined;
  return { close: () => clearInterval(timer) };
}
