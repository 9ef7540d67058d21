import type { Context } from "./context.ts";
import type { Controller, Result } from "./controller.ts";

const RENEW_MS = 5000;

/** Keeps the node from yielding to kube-proxy, for as long as the agent keeps its maps up to date. */
export function leaseController({ datapath, events, health, log, enqueue }: Context): Controller {
  const controller = {
    name: "lease",
    errorMeans: "The node may yield to kube-proxy",
    reconcile(): Result {
      if (health.healthy && datapath.lease.renew())
        log.info("The node had yielded to kube-proxy, and Fairlead serves it again.");
      return { againInMs: RENEW_MS };
    },
  };
  events.once("synced", () => enqueue(controller));
  return controller;
}
