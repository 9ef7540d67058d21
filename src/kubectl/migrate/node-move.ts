/** One node's move. Each step does only what is left to do, so a move can be interrupted anywhere and run again. */

import { setTimeout as sleep } from "node:timers/promises";
import type { V1Pod, V1Service } from "@kubernetes/client-node";
import { Fault, messageOf } from "../../fault.ts";
import { PROGRESS_FILE } from "../../model/progress.ts";
import { HAND_BACK_LABEL } from "../../model/records.ts";
import { firstFew } from "../../model/text.ts";
import { isChartPod, isHandingBack, isReady, isReadyAgent, troubleOf } from "../agent-pod.ts";
import type { Cluster, ClusterNode } from "../cluster.ts";
import { isKubeProxy, KUBE_PROXY_LABEL } from "../kube-proxy.ts";
import { failure } from "../kubectl.ts";
import { NODE_ROOT } from "../pod-manifests.ts";
import { progressIn, readProgress } from "../progress.ts";
import { ServiceCheck } from "./service-check.ts";

export interface MoveParts {
  readonly cluster: Cluster;
  readonly services: readonly V1Service[];
  /** The arguments of the chart's containers. */
  readonly chartArgs: readonly string[];
  /** What the chart's nodeSelector asks of a canary, if anything. */
  readonly canaryLabels: readonly string[];
  readonly cniConfDir: string;
  /** How long a command in a pod may take, and how long a step. */
  readonly timeout: number;
  readonly stepTimeout: number;
  say(node: string, text: string): void;
}

const POLL_MS = 1500;

export class NodeMove {
  readonly #parts: MoveParts;
  readonly #node: ClusterNode;

  constructor(parts: MoveParts, node: ClusterNode) {
    this.#parts = parts;
    this.#node = node;
  }

  /** `container` names the node's privileged pod. Gives how many Services were checked. */
  async toFairlead(container: readonly string[]): Promise<number> {
    const check = this.#serviceCheck(container);
    // With no proxy at all, nothing answers until the agent is there.
    const served = await check.before();
    try {
      await this.#bringAgent();
      if (!served && !(await check.before()))
        throw new Fault("The Service default/kubernetes does not answer the node.");
      await check.after();
      if (check.silent.length > 0)
        this.#parts.say(
          this.#node.name,
          `Not checked, since they do not answer now either: ${firstFew(check.silent)}. If they should, see kubectl fairlead explain.`,
        );
      await this.#until("an agent to be ready", (pods) => pods.some(isReadyAgent));
      await this.#label(`${KUBE_PROXY_LABEL}=off`);
      await this.#until("kube-proxy to stop", (pods) => !pods.some(isKubeProxy));
      await this.#removeRules(container);
      return await check.after();
    } catch (error) {
      throw await this.#undo(error, "kube-proxy", () => this.#restoreKubeProxy());
    }
  }

  async toKubeProxy(container: readonly string[]): Promise<number> {
    const check = this.#serviceCheck(container);
    // A node whose Services are broken must be able to go back.
    await check.before();
    await this.#handBack();
    try {
      return await check.after();
    } catch (error) {
      throw await this.#undo(error, "Fairlead", () => this.#bringAgent());
    }
  }

  async #undo(error: unknown, proxy: string, undo: () => Promise<void>): Promise<Fault> {
    this.#parts.say(this.#node.name, `${messageOf(error)} Going back to ${proxy}.`);
    const outcome = await undo().then(
      () => `The node is back on ${proxy}.`,
      (second) => `The way back to ${proxy} has not ended either. ${messageOf(second)}`,
    );
    return new Fault(`${messageOf(error)} ${outcome}`);
  }

  /** An agent overrides kube-proxy, so one that runs has to go. The programs of one that does not yield by themselves. */
  async #restoreKubeProxy(): Promise<void> {
    if ((await this.#pods()).some(isReadyAgent)) return this.#handBack();
    await this.#label(`${KUBE_PROXY_LABEL}-`);
    await this.#untilKubeProxy();
  }

  async #bringAgent(): Promise<void> {
    await this.#label(`${HAND_BACK_LABEL}-`, ...this.#parts.canaryLabels);
    await this.#until("an agent to be ready", (pods) => pods.some(isReadyAgent));
  }

  async #handBack(): Promise<void> {
    const force = this.#node.labels[HAND_BACK_LABEL] === "force";
    await this.#label(`${KUBE_PROXY_LABEL}-`, `${HAND_BACK_LABEL}=${force ? "force" : "true"}`);
    await this.#untilKubeProxy();
    const isClean = (pod: V1Pod): boolean =>
      isHandingBack(pod) && isReady(pod) && !pod.metadata?.deletionTimestamp;
    await this.#until("the hand-back", (pods) => pods.some(isClean));
  }

  #untilKubeProxy(): Promise<void> {
    const runs = (pod: V1Pod): boolean =>
      isKubeProxy(pod) && isReady(pod) && !pod.metadata?.deletionTimestamp;
    return this.#until("kube-proxy to start", (pods) => pods.some(runs));
  }

  async #removeRules(container: readonly string[]): Promise<void> {
    const { cluster, chartArgs, cniConfDir, stepTimeout, timeout, say } = this.#parts;
    const flags = chartArgs.filter((arg) =>
      /^--(probe-bind-address|kube-proxy-metrics-address|drain-time)=/.test(arg),
    );
    const seconds = stepTimeout + drainSeconds(chartArgs);
    say(this.#node.name, "Removing kube-proxy's rules.");
    const command = [
      "fairlead",
      "take-over",
      "--once",
      `--progress-file=${PROGRESS_FILE}`,
      `--cni-conf-dir=${NODE_ROOT}${cniConfDir}`,
      ...new Set(flags),
    ];
    const outcome = await cluster.kubectl.run(
      ["exec", ...container, "--", "timeout", `${seconds}`, ...command],
      {
        seconds: seconds + timeout,
      },
    );
    const progress = await progressIn(cluster.kubectl, container, timeout);
    if (progress?.state !== "done") throw progress ? new Fault(progress.message) : failure(outcome);
  }

  #serviceCheck(container: readonly string[]): ServiceCheck {
    const { cluster, services, timeout } = this.#parts;
    return new ServiceCheck(services, this.#node, (command) =>
      cluster.kubectl.text(["exec", ...container, "--", ...command], { seconds: timeout }),
    );
  }

  async #label(...changes: string[]): Promise<void> {
    await this.#parts.cluster.kubectl.text(["label", "--overwrite", `node/${this.#node.name}`, ...changes]);
  }

  /** Fairlead's and kube-proxy's. */
  async #pods(): Promise<V1Pod[]> {
    const { kubectl, namespace } = this.#parts.cluster;
    const query = ["get", "pods", "--all-namespaces", `--field-selector=spec.nodeName=${this.#node.name}`];
    const { items } = await kubectl.json<{ items: V1Pod[] }>(query);
    return items.filter(
      (pod) => isKubeProxy(pod) || (pod.metadata?.namespace === namespace && isChartPod(pod)),
    );
  }

  async #until(what: string, holds: (pods: readonly V1Pod[]) => boolean): Promise<void> {
    const { stepTimeout, say } = this.#parts;
    const deadline = performance.now() + 1000 * stepTimeout;
    for (let said = ""; ; await sleep(POLL_MS)) {
      const pods = await this.#pods();
      if (holds(pods)) return;
      const why = await this.#whyWaiting(pods);
      if (performance.now() > deadline) throw new Fault(`Waited ${stepTimeout}s for ${what}. ${why}`.trim());
      const text = `Waiting for ${what}. ${why}`;
      if (text !== said) say(this.#node.name, text.trim());
      said = text;
    }
  }

  async #whyWaiting(pods: readonly V1Pod[]): Promise<string> {
    const { cluster, timeout } = this.#parts;
    const troubled = pods.find(troubleOf);
    if (troubled) return `The pod ${troubled.metadata?.name} has ${troubleOf(troubled)?.text}.`;
    const handingBack = pods.find((pod) => isHandingBack(pod) && !isReady(pod));
    const progress =
      handingBack &&
      (await readProgress(cluster.kubectl, handingBack, "hand-back", timeout).catch(() => null));
    return progress?.message ?? "";
  }
}

export function drainSeconds(chartArgs: readonly string[]): number {
  return Number(/--drain-time=(\d+)s/.exec(chartArgs.join(" "))?.[1] ?? 0);
}
