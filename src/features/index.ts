/** Every feature. Each joins the agent by the seams of sync/feature.ts. */
import type { Registry } from "prom-client";
import type { StartFeature } from "../agent/feature.ts";
import type { ReplyPath } from "../datapath/maps/layout.ts";
import type { Sysctls } from "../host/sysctls.ts";
import type { Notice, Subject } from "../plan/plan.ts";
import { LeastConnections } from "./algorithms/least-connections.ts";
import { Maglev } from "./algorithms/maglev-controller.ts";
import { Cache } from "./cache/cache.ts";
import { Failover } from "./failover/failover.ts";
import { addFailoverMetrics } from "./failover/metrics.ts";
import { ejectionReporter } from "./failover/reports.ts";
import { Keep } from "./keep/keep.ts";
import { replyPath } from "./reply-path/reply-path.ts";

/** What features need from outside the agent's loops. */
export interface Surroundings {
  readonly replyPath: ReplyPath | "auto";
  /** Undefined if no file was named. It gives undefined while the key is being made. */
  readonly readKeys: (() => readonly string[] | undefined) | undefined;
  /** What the flags ask for. */
  readonly sysctls: Sysctls;
  readonly registry: Registry;
  readonly signal: AbortSignal;
  /** Logs, and writes an Event. Repeats are held back. */
  tell(subject: Subject, notice: Notice): void;
  writeEvent(subject: Subject, notice: Notice): void;
}

export function features(around: Surroundings): StartFeature[] {
  return [
    (seams) => new Maglev(seams),
    (seams) => new LeastConnections(seams),
    (seams) => {
      const failover = new Failover(seams, ejectionReporter({ ...seams, ...around }));
      addFailoverMetrics(around.registry, seams.datapath.loaded.tables, failover.prober);
      return failover;
    },
    (seams) => new Keep(seams, around),
    (seams) => replyPath(around.replyPath, seams),
    (seams) => new Cache(seams, around.sysctls),
  ];
}
