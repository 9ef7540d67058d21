/**
 * The ways to pick a backend. Known gaps beyond those in docs/services.md:
 * - Least connections counts only what was opened under it. Services that share a pod and port share its count. A backend
 *   that does not fit fl_load_counts has no count, and so attracts more.
 * - If another program clears a socket's BPF_SOCK_OPS_STATE_CB_FLAG, that socket counts for as long as its backend lasts.
 * - Under session affinity a node keeps a client's backend when the Maglev table changes, so nodes may then disagree.
 */
import type { Feature } from "../../agent/feature.ts";
import { setting } from "../../plan/annotations.ts";
import { ALGORITHMS } from "../../plan/plan.ts";
import { LeastConnections } from "./least-connections.ts";
import { Maglev } from "./maglev-controller.ts";

export const algorithms: Feature = {
  annotations: [
    setting("algorithm", {
      name: "fairlead/algorithm",
      choices: ALGORITHMS,
      effect: "[How a backend is picked](services.md#choose-an-algorithm)",
    }),
  ],
  start: (context) => [new Maglev(context), new LeastConnections(context)],
};
