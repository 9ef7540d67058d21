import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { messageOf } from "../../fault.ts";
import { nodeSubject, type Plan } from "../../plan/plan.ts";
import { hasKey, keyIds, writeKeys } from "./keys.ts";
import { needsClusterKey } from "./plan.ts";

/** The kubelet replaces a Secret's folder by a rename, which a watch of the file would miss. */
const POLL_MS = 2000;

/** Keeps the file's keys in the map. If the file is bad the last good ones stay, also over a restart. */
export class ClusterKey implements FeatureController {
  readonly name: string = "cluster-key";
  readonly runsFirst: boolean = true;
  readonly #context: FeatureContext;
  #problem: string | undefined;

  constructor(context: FeatureContext) {
    this.#context = context;
    context.events.on("planned", (_, plan) => plan && this.#reportIfMissing(plan));
  }

  reconcile(): Result {
    const { readKeys, datapath, log } = this.#context;
    const { tables } = datapath.loaded;
    const writes = tables.keys.writes;
    try {
      const keys = readKeys ? readKeys() : [];
      if (keys) writeKeys(tables, keys);
      this.#problem = keys ? undefined : "The key is being made.";
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== this.#problem)
        log.error(hasKey(tables) ? `${problem} The last good keys stay.` : problem);
      this.#problem = problem;
    }
    if (tables.keys.writes > writes) log.info(keyIds(tables), "The cluster keys have changed.");
    return { againInMs: POLL_MS };
  }

  /** With the flag it concerns every Service, and so goes to the Node. */
  #reportIfMissing(plan: Plan): void {
    const { options, datapath, report } = this.#context;
    if (!needsClusterKey(plan, options) || hasKey(datapath.loaded.tables)) return;
    const why = this.#problem ?? "Start the agent with --cluster-key-file.";
    const message = `backends on other nodes see the entry node and not the client, since there is no cluster key. ${why}`;
    const byFlag = plan.ports[0]?.settings.clientAddress === "default";
    report(byFlag ? nodeSubject(options.nodeName) : plan.owner, { reason: "NoClusterKey", message });
  }
}
