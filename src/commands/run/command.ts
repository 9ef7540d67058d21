import { configFrom } from "../../config/config.ts";
import { writeConfigFile } from "../../config/file.ts";
import type { Flags } from "../../config/flags.ts";
import { loadConntrack, unlessChosen } from "../../host/conntrack.ts";
import { applySysctls } from "../../host/sysctls.ts";
import { untilSignal } from "../shared/signal.ts";

const LAST_LINES_MS = 1000;

async function warn(warnings: readonly string[]): Promise<void> {
  // Loaded only here: it makes the process exit when standard output closes, which the agent must survive.
  const output = await import("../shared/output.ts");
  for (const warning of warnings) output.warn(warning);
}

/** Runs the agent until a signal, or one of kube-proxy's one-off modes, such as --cleanup. */
export async function start(flags: Flags, cleanup: (bpfRoot?: string) => Promise<void>): Promise<void> {
  const config = configFrom(flags);
  if (config.writeConfig) {
    writeConfigFile(config.writeConfig.path, config.writeConfig.fields);
    return warn(config.warnings);
  }
  if (config.cleanup) return cleanup(config.bpfRoot);
  if (config.initOnly) {
    loadConntrack();
    return warn([
      ...config.warnings,
      ...applySysctls({ ...unlessChosen(config.defaultSysctls), ...config.sysctls }),
      ...(await (await import("./preload.ts")).preloadPrograms(config)),
    ]);
  }
  const signal = untilSignal();
  const { run } = await import("../../daemon/daemon.ts");
  await run(config, signal).catch((error) => {
    if (!signal.aborted) throw error;
  });
  // The last log lines may be waiting for a reader that has stalled.
  setTimeout(() => process.exit(0), LAST_LINES_MS);
}
