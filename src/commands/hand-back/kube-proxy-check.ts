import { nodeOf, ownerId, planOwner } from "../../agent/planner.ts";
import { messageOf } from "../../fault.ts";
import { withPort } from "../../model/address.ts";
import type { Store } from "../../model/store.ts";
import { firstFew } from "../../model/text.ts";
import { runInSlices } from "../../time-slices.ts";
import { modeAt, syncedFamilies } from "../shared/kube-proxy.ts";
import { hostListeners } from "../shared/listeners.ts";
import { isCurrent } from "./current.ts";
import { type LossOptions, losses } from "./losses.ts";
import { type Served, servedByRules } from "./served-by-rules.ts";

export interface CheckOptions extends LossOptions {
  readonly forceHandBack: boolean;
}

export interface Obstacle {
  readonly reason: string;
  /** Whether a busy node or cluster has this for a moment too. */
  readonly mayPass: boolean;
}

const lasting = (reason: string): Obstacle => ({ reason, mayPass: false });
const passing = (reason: string): Obstacle => ({ reason, mayPass: true });

/** Decides whether kube-proxy can have this node. */
export class KubeProxyCheck {
  readonly #store: Store;
  readonly #options: CheckOptions;
  /**
   * The Services that its rules have not yet matched in this pass. In a busy cluster some always lag, so each has to
   * match once in a pass, and not all at the same moment.
   */
  #behind: readonly string[] = [];

  constructor(store: Store, options: CheckOptions) {
    this.#store = store;
    this.#options = options;
  }

  /** Undefined at the end of a pass. The next call begins another. */
  async obstacle(): Promise<Obstacle | undefined> {
    const behind = this.#behind;
    this.#behind = [];
    const { kubeProxyMetrics } = this.#options;
    const mode = await modeAt(kubeProxyMetrics);
    if (!mode) return this.#silence();
    const families = await syncedFamilies(kubeProxyMetrics);
    if (families.length === 0) return passing("kube-proxy runs, but has written no rules yet. Read its log.");
    try {
      const loss = await this.#whatWouldBeLost();
      return loss ?? (await this.#whatIsBehind(await servedByRules(mode, families), behind));
    } catch (error) {
      return passing(`The node's rules cannot be read: ${messageOf(error).trim()}.`);
    }
  }

  #silence(): Obstacle {
    const { host, port } = this.#options.kubeProxyMetrics;
    return {
      reason: `kube-proxy does not run on this node: it does not answer at ${withPort(host, port)}. Start it, or name its metrics address.`,
      mayPass: hostListeners().some((listener) => listener.protocol === "tcp" && listener.port === port),
    };
  }

  async #whatWouldBeLost(): Promise<Obstacle | undefined> {
    if (this.#options.forceHandBack || nodeOf(this.#store, this.#options)?.forcesHandBack) return undefined;
    const found = await losses(this.#store, this.#options);
    if (found.length === 0) return undefined;
    return lasting(
      `kube-proxy would not serve or guard all that Fairlead does: ${firstFew(found)}. Mend that, or force the hand-back.`,
    );
  }

  async #whatIsBehind(served: Served, before: readonly string[]): Promise<Obstacle | undefined> {
    const keys = before.length > 0 && served.size > 0 ? before : [...this.#store.all("Service").keys()];
    this.#behind = await runInSlices(this.#compare(served, keys));
    if (this.#behind.length === 0) return undefined;
    const reason = `kube-proxy's rules are not current for ${firstFew(this.#behind)}. If that lasts, read its log.`;
    // With none at all, a firewall has flushed them.
    return { reason, mayPass: served.size > 0 };
  }

  *#compare(served: Served, keys: readonly string[]): Generator<void, string[]> {
    const behind: string[] = [];
    for (const key of keys) {
      const plan = planOwner(ownerId("Service", key), { store: this.#store, options: this.#options });
      if (plan && !isCurrent(plan, served)) behind.push(key);
      yield;
    }
    return behind;
  }
}
