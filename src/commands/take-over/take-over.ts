/** Removes what kube-proxy left on this node, each time that it has stopped and the agent serves. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../fault.ts";
import { ifReadable } from "../../host/processes.ts";
import { PROBE_PATHS } from "../../http/probes.ts";
import type { BindAddress } from "../../http/server.ts";
import type { Native } from "../../native.ts";
import { readTextFile } from "../../text-file.ts";
import { askProxy, isRunning } from "../shared/kube-proxy.ts";
import { MARK_CHAIN, removeKubeProxyRules } from "./remove-chains.ts";
import { IpvsLeftovers } from "./remove-ipvs.ts";

export interface TakeOverOptions {
  readonly probeAddress: BindAddress;
  readonly kubeProxyMetrics: BindAddress;
  readonly drainMs: number;
  readonly procRoot: string;
  readonly cniConfDir: string;
}

export interface TakeOverProgress {
  readonly state: "waiting" | "draining" | "failed" | "done";
  readonly message: string;
}

const POLL_MS = 1000;

function cniMentions(folder: string, word: string): boolean {
  const names = ifReadable(() => readdirSync(folder)) ?? [];
  return names.some((name) => ifReadable(() => readTextFile(join(folder, name)))?.includes(word));
}

async function reasonToWait(options: TakeOverOptions): Promise<string | undefined> {
  if (await isRunning(options.kubeProxyMetrics, options.procRoot))
    return "Waiting for kube-proxy to stop on this node.";
  const programmed = await askProxy(options.probeAddress, PROBE_PATHS.programmed);
  return programmed ? undefined : "Waiting for the agent to have every Service in its maps.";
}

/** Returns true while IPVS still carries something. */
async function drainIpvs(ipvs: IpvsLeftovers, overdue: boolean): Promise<boolean> {
  const moved = await ipvs.moveSources();
  const connections = await ipvs.removeServices(overdue ? "all" : "idle");
  return !overdue && moved + connections + (await ipvs.sockets()) > 0;
}

/** Each call does what is left to do, so the command may be stopped anywhere. */
async function step(native: Native, cniConfDir: string, overdue: boolean): Promise<TakeOverProgress> {
  const ipvs = IpvsLeftovers.find(native);
  if (ipvs && (await drainIpvs(ipvs, overdue)))
    return { state: "draining", message: "Carrying the connections that kube-proxy opened." };
  const kept = await removeKubeProxyRules(cniMentions(cniConfDir, MARK_CHAIN));
  await ipvs?.remove();
  const rest = kept.length > 0 ? ` The node still needs ${kept.join(" and ")}, in which no Service is.` : "";
  return { state: "done", message: `kube-proxy's rules are gone from this node.${rest}` };
}

export async function* takeOver(
  native: Native,
  options: TakeOverOptions,
  signal: AbortSignal,
): AsyncGenerator<TakeOverProgress> {
  let [deadline, done] = [undefined as number | undefined, false];
  // The pause comes first: a kube-proxy that is being replaced, or starts with the node, gets a moment.
  while (await sleep(POLL_MS, true, { signal }).catch(() => false)) {
    try {
      const message = await reasonToWait(options);
      if (message) {
        [deadline, done] = [undefined, false];
        yield { state: "waiting", message };
      } else if (!done) {
        deadline ??= performance.now() + options.drainMs;
        const progress = await step(native, options.cniConfDir, performance.now() >= deadline);
        done = progress.state === "done";
        yield progress;
      }
    } catch (error) {
      yield {
        state: "failed",
        message: `kube-proxy's rules were not removed: ${messageOf(error).trim()}. It will be tried again.`,
      };
    }
  }
}
