/**
 * Ejects backends that stop answering. docs/services.md has what users must know. Known gaps beyond that:
 * - A silent pod on a live node is missed if all other backends are on the probing node, which can always reach its own.
 * - A closed UDP port is missed if the node's traffic uses up the pod's ICMP rate limit.
 * - A UDP Service that has never answered, such as syslog, is not probed.
 * - A policy that rejects the probe with a reset from the pod's own address looks like a refusal.
 * - An ejection lapses in the maps while the agent is down, but not in the table's slots, nor where shares are uneven.
 * - A retransmitted SYN moves to another backend, unless it was resolved in connect().
 */
import type { Feature } from "../../agent/feature.ts";
import { register } from "../../agent/metric.ts";
import { setting } from "../../plan/annotations.ts";
import { Failover } from "./failover.ts";
import { METRICS } from "./metrics.ts";
import { ejectionReporter } from "./reports.ts";

export const failover: Feature = {
  annotations: [
    setting("failover", {
      name: "fairlead/failover",
      choices: ["true", "false"],
      effect: "Whether [backends that fail are taken out](services.md#go-round-dead-backends)",
    }),
  ],
  metrics: METRICS,
  start(context) {
    const controller = new Failover(context, ejectionReporter(context));
    register(context.registry, METRICS, {
      tables: context.datapath.loaded.tables,
      prober: controller.prober,
    });
    return [controller];
  },
};
