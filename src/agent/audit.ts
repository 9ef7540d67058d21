/** Once in each sync period, the agent finds and undoes what other programs have done to its state. */
import { EARLIER_RUN } from "../datapath/datapath.ts";
import type { Context } from "./context.ts";
import type { Controller, Result } from "./controller.ts";
import { logError } from "./queue.ts";

/** Looks after the pins, the settings and the cgroup's hooks. */
export function hooksController({ datapath, events }: Context): Controller {
  return {
    name: "hooks",
    // By now each feature that needs the earlier agent's sock_ops hook has asked for it.
    adopt: () => datapath.followSockets(EARLIER_RUN, false),
    audit(): number {
      events.emit("repaired", "pin", datapath.loaded.repin());
      const writes = datapath.writes;
      events.emit("repaired", "hook", datapath.install());
      return datapath.writes - writes;
    },
  };
}

/** One at a time, so that audits take no more than one turn among the others' work. */
export function auditController(
  { events, log, enqueue }: Context,
  audited: readonly Controller[],
): Controller {
  let hasWaited = false;
  return {
    name: "audit",
    async reconcile(): Promise<Result> {
      for (const controller of hasWaited ? audited.filter(({ audit }) => audit) : []) {
        try {
          events.emit("repaired", "entry", (await controller.audit?.()) ?? 0);
        } catch (error) {
          logError(log, "A check of the kernel's state failed", error);
        }
        enqueue(controller);
      }
      hasWaited = true;
      return {};
    },
  };
}
