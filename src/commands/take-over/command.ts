import { configFrom } from "../../config/config.ts";
import type { Flags } from "../../config/flags.ts";
import { createLog } from "../../daemon/log.ts";
import { Fault } from "../../fault.ts";
import { loadNative } from "../../native.ts";
import { saveProgress } from "../shared/progress.ts";
import { untilSignal } from "../shared/signal.ts";
import { takeOver } from "./take-over.ts";

/** Runs beside the agent until a signal, and logs each change of its state. */
export async function runTakeOver(
  flags: Flags,
  own: { procRoot: string; cniConfDir: string; once?: true; progressFile?: string },
): Promise<void> {
  const config = configFrom(flags);
  const { probeAddress } = config;
  if (!probeAddress)
    throw new Fault(
      "take-over has to ask the agent whether it serves. Give both the same --probe-bind-address.",
    );
  const { log } = createLog(config.logLevel);
  let last = "";
  for await (const { state, message } of takeOver(
    loadNative(),
    { ...config, ...own, probeAddress },
    untilSignal(),
  )) {
    if (message === last) continue;
    last = message;
    log[state === "failed" ? "error" : "info"]({ takeOver: state }, message);
    saveProgress(own.progressFile, { state, message });
    if (own.once && state === "done") return;
  }
}
