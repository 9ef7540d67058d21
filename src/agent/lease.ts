import type { Context } from "./context.ts";
import type { Controller, Result } from "./controller.ts";

const MIN_PAUSE_MS = 2500;

/** Keeps the node from yielding to kube-proxy. Only a sync renews the lease, so an agent that is stuck loses it. */
export function leaseController({ datapath, events, log, enqueue }: Context): Controller {
  let [hasSynced, renewedAt] = [false, -Infinity];
  const controller = {
    name: "lease",
    errorMeans: "The node may yield to kube-proxy",
    reconcile(): Result {
      if (!hasSynced) return {};
      if (datapath.lease.renew())
        log.info("The node had yielded to kube-proxy, and Fairlead serves it again.");
      [hasSynced, renewedAt] = [false, performance.now()];
      return {};
    },
  };
  events.on("synced", () => {
    if (performance.now() - renewedAt < MIN_PAUSE_MS) return;
    hasSynced = true;
    enqueue(controller);
  });
  return controller;
}
