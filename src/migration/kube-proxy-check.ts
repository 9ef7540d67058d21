import { messageOf } from "../fault.ts";
import type { BindAddress } from "../health/http.ts";
import { withPort } from "../model/address.ts";
import type { Store } from "../model/store.ts";
import { firstFew } from "../model/text.ts";
import type { SyncOptions } from "../sync/options.ts";
import { nodeOf, ownerId, planOwner } from "../sync/planner.ts";
import { runInSlices } from "../time-slices.ts";
import { isCurrent } from "./current.ts";
import { hasSynced, type Mode, modeAt } from "./kube-proxy.ts";
import { losses } from "./losses.ts";
import { type Served, servedByRules } from "./served-by-rules.ts";

export interface CheckOptions extends SyncOptions {
  readonly kubeProxyMetrics: BindAddress;
  readonly forceHandBack: boolean;
}

/** Decides whether kube-proxy can have this node. */
export class KubeProxyCheck {
  readonly #store: Store;
  readonly #options: CheckOptions;
  /**
   * The Services that its rules have not yet been seen to match. In a busy cluster some always lag, so each has to
   * match once, and not all at the same moment.
   */
  #behind: readonly string[] | undefined;

  constructor(store: Store, options: CheckOptions) {
    this.#store = store;
    this.#options = options;
  }

  async reasonToWait(): Promise<string | undefined> {
    const behind = this.#behind;
    this.#behind = undefined;
    const { kubeProxyMetrics } = this.#options;
    const mode = await modeAt(kubeProxyMetrics);
    if (!mode)
      return `kube-proxy does not run on this node: it does not answer at ${withPort(kubeProxyMetrics.host, kubeProxyMetrics.port)}. Start it, or name its metrics address.`;
    if (!(await hasSynced(kubeProxyMetrics)))
      return "kube-proxy runs, but has written no rules yet. Read its log.";
    try {
      return (await this.#whatWouldBeLost()) ?? (await this.#whatIsBehind(mode, behind));
    } catch (error) {
      return `The node's rules cannot be read: ${messageOf(error).trim()}.`;
    }
  }

  async #whatWouldBeLost(): Promise<string | undefined> {
    if (this.#options.forceHandBack || nodeOf(this.#store, this.#options)?.forcesHandBack) return undefined;
    const found = await losses(this.#store, this.#options.externalIpCidrs);
    if (found.length === 0) return undefined;
    return `kube-proxy would not serve or guard all that Fairlead does: ${firstFew(found)}. Mend that, or force the hand-back.`;
  }

  async #whatIsBehind(mode: Mode, before: readonly string[] | undefined): Promise<string | undefined> {
    if (before?.length === 0) this.#behind = before;
    else this.#behind = await runInSlices(this.#compare(await servedByRules(mode), before));
    if (this.#behind.length === 0) return undefined;
    return `kube-proxy's rules are not current for ${firstFew(this.#behind)}. If that lasts, read its log.`;
  }

  *#compare(served: Served, keys: readonly string[] | undefined): Generator<void, string[]> {
    const behind: string[] = [];
    for (const key of keys ?? [...this.#store.all("Service").keys()]) {
      const plan = yield* planOwner(ownerId("Service", key), this.#store, this.#options);
      if (plan && !isCurrent(plan, served)) behind.push(key);
    }
    return behind;
  }
}
