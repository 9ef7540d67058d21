import { configFrom } from "../config/config.ts";
import { applySysctls } from "../config/conntrack.ts";
import { writeConfigFile } from "../config/file.ts";
import type { Flags } from "../config/flags.ts";
import { untilSignal } from "./signal.ts";

function warn(warnings: readonly string[]): void {
  for (const warning of warnings) process.stderr.write(`fairlead: ${warning}\n`);
}

/** Does what kube-proxy's command line asks: one job and out, or the agent until a signal. */
export async function start(flags: Flags): Promise<void> {
  const config = configFrom(flags);
  if (config.writeConfig) {
    writeConfigFile(config.writeConfig.path, config.writeConfig.fields);
    return warn(config.warnings);
  }
  if (config.cleanup) return (await import("./cleanup.ts")).cleanup(config.bpfRoot);
  if (config.initOnly) return warn([...config.warnings, ...applySysctls(config.sysctls)]);
  const signal = untilSignal();
  const { run } = await import("./run.ts");
  await run(config, signal).catch((error) => {
    if (!signal.aborted) throw error;
  });
}
