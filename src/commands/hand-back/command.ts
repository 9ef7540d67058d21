import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { type Config, configFrom } from "../../config/config.ts";
import type { Flags } from "../../config/flags.ts";
import { chooseSource, type Running, run } from "../../daemon/daemon.ts";
import { createLog } from "../../daemon/log.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { BPFFS, locate } from "../../host/mounts.ts";
import { keepListening } from "../../http/listen.ts";
import { probeRoutes } from "../../http/probes.ts";
import type { Progress } from "../../model/progress.ts";
import { Store } from "../../model/store.ts";
import { nodeSubject } from "../../plan/plan.ts";
import { saveProgress } from "../shared/progress.ts";
import { removeFairlead } from "../shared/remove.ts";
import { untilSignal } from "../shared/signal.ts";
import { handBack } from "./hand-back.ts";
import { KubeProxyCheck } from "./kube-proxy-check.ts";

/** A passing lag on each of a thousand nodes is not worth a thousand Events. */
const POLLS_BEFORE_EVENT = 3;
const POLLS_BEFORE_SERVING = 15;

/** Gives a signal that also aborts when the job has ended. */
async function scoped<T>(outer: AbortSignal, job: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const ended = new AbortController();
  return job(AbortSignal.any([outer, ended.signal])).finally(() => ended.abort());
}

/**
 * A node with no state may never have had Fairlead, or have rebooted while it waited. Then it needs Fairlead again, unless
 * kube-proxy is only a moment behind.
 */
async function needsNothing(config: Config, log: Logger, signal: AbortSignal): Promise<boolean> {
  if (existsSync(new Pins(locate(BPFFS, config.bpfRoot)).root)) return false;
  const store = new Store();
  await (await chooseSource(config)).source({ store, nodeName: config.nodeName, log, signal });
  const check = new KubeProxyCheck(store, config);
  for (let polls = 1; ; polls++) {
    const obstacle = await check.obstacle();
    if (!obstacle?.mayPass || polls === POLLS_BEFORE_SERVING) return !obstacle;
    await sleep(1000, undefined, { signal });
  }
}

async function untilKubeProxyServes(
  running: Running,
  config: Config,
  report: (progress: Progress) => void,
  signal: AbortSignal,
): Promise<void> {
  const { store, health, writeEvent } = running;
  while (!health.programmed) await sleep(100, undefined, { signal });
  const check = new KubeProxyCheck(store, config);
  let [last, polls] = ["", 0];
  for await (const { state: phase, message } of handBack(check, signal)) {
    polls = message === last ? polls + 1 : 1;
    last = message;
    if (polls === 1) report({ state: phase, message });
    if (phase === "waiting" && polls === POLLS_BEFORE_EVENT)
      writeEvent(nodeSubject(config.nodeName), { reason: "HandBackWaiting", message, thisNodeOnly: true });
  }
}

/**
 * Runs the agent until kube-proxy has the node, and then removes Fairlead. With probes it stays, since a pod that is
 * ready is how a rollout learns that the node is clean.
 */
export async function runHandBack(flags: Flags, own: { progressFile?: string }): Promise<void> {
  const config = configFrom(flags);
  const signal = untilSignal();
  const { log } = createLog(config.logLevel);
  const report = (progress: Progress): void => {
    log.info({ handBack: progress.state }, progress.message);
    saveProgress(own.progressFile, progress);
  };
  // The file outlasts a container that is started again.
  saveProgress(own.progressFile, { state: "starting", message: "" });
  let running: Running | undefined;
  let clean = false;
  const probes = probeRoutes(() => ({
    live: running?.health.alive ?? true,
    ready: clean,
    programmed: false,
  }));
  await keepListening(config.probeAddress, probes, { hardFail: true, log, signal });
  // kube-proxy shows on its metrics port that it runs, so it must be able to have it.
  const metricsAddress =
    config.metricsAddress?.port === config.kubeProxyMetrics.port ? undefined : config.metricsAddress;
  try {
    if (!(await scoped(signal, (inner) => needsNothing(config, log, inner)))) {
      await run({ ...config, metricsAddress, probeAddress: undefined }, signal, (parts) => {
        running = parts;
        return untilKubeProxyServes(parts, config, report, signal);
      });
    }
    signal.throwIfAborted();
  } catch (error) {
    if (signal.aborted) return;
    throw error;
  }
  running = undefined;
  // To delete a clsact qdisc would lose packets.
  await removeFairlead(config.bpfRoot, "keep");
  clean = true;
  report({
    state: "clean",
    message: "Nothing of Fairlead is left on this node, so keep kube-proxy running on it.",
  });
  if (config.probeAddress && !signal.aborted) await once(signal, "abort");
}
