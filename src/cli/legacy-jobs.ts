import type { Config } from "../config/config.ts";
import { switchFastPath } from "../datapath/attach/fast-path.ts";
import { governPickUp, type PickUpParts } from "../migration/legacy-pick-up.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import { watchRefusals } from "../sync/refusal-watch.ts";
import type { Reporter } from "../sync/reporter.ts";

interface LegacyParts extends PickUpParts {
  readonly options: Config;
  readonly reporter: Reporter;
}

/** What runs beside the agent on the legacy packet path. */
export function startLegacyJobs(parts: LegacyParts): {
  run(signal: AbortSignal): Promise<void>;
  close(): void;
} {
  const { datapath, reporter, options } = parts;
  const { loaded } = datapath;
  const tell = (subject: Subject, notice: Notice): void => reporter.notice(subject, notice);
  const refusals = watchRefusals(loaded.tables, options.nodeName, tell);
  switchFastPath(loaded, options.fastPath);
  return { run: (signal) => governPickUp(parts, signal), close: () => refusals.close() };
}
