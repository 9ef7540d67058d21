import type { Config } from "../config/config.ts";
import { governPickUp, type PickUpParts } from "../migration/legacy-pick-up.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import type { Agent } from "../sync/agent.ts";
import { watchRefusals } from "../sync/refusal-watch.ts";
import type { Reporter } from "../sync/reporter.ts";
import { governFastPath } from "./fast-path.ts";

interface LegacyParts extends PickUpParts {
  readonly options: Config;
  readonly agent: Agent;
  readonly reporter: Reporter;
}

/** What runs beside the agent on the legacy packet path. */
export function startLegacyJobs(parts: LegacyParts): {
  run(signal: AbortSignal): Promise<void>;
  close(): void;
} {
  const { datapath, agent, reporter, options, log } = parts;
  const { loaded } = datapath;
  const tell = (subject: Subject, notice: Notice): void => reporter.notice(subject, notice);
  const jobs = [
    watchRefusals(loaded.tables, options.nodeName, tell),
    governFastPath({ loaded, options, checkDevices: () => agent.checkFastDevices(), log }),
  ];
  return {
    run: (signal) => governPickUp(parts, signal),
    close(): void {
      for (const job of jobs) job.close();
    },
  };
}
