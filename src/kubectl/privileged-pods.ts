import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { V1Job, V1Pod } from "@kubernetes/client-node";
import { warn } from "../commands/shared/output.ts";
import { Fault } from "../fault.ts";
import { containerOf, troubleOf } from "./agent-pod.ts";
import { type Cluster, type ClusterFlags, type ClusterNode, isRunning } from "./cluster.ts";
import { noAnswer } from "./kubectl.ts";
import { type Image, ownerJob, privilegedPod, RUN_LABEL } from "./pod-manifests.ts";

export interface PodFlags extends ClusterFlags {
  readonly image?: string;
  readonly imagePullSecret?: readonly string[];
  readonly startTimeout: number;
}

/** Without --force, a pod on a node that does not answer would stay as Terminating. */
const DELETE_NOW = ["--force", "--grace-period=0", "--wait=false", "--ignore-not-found"];

function startFailure(pod: V1Pod): Fault | undefined {
  const { phase, reason, message } = pod.status ?? {};
  const cause = troubleOf(pod)?.text ?? (phase === "Failed" ? `${reason}: ${message}` : undefined);
  if (!cause) return undefined;
  const remedy = /^\w*Image/.test(cause) ? "Check --image and --image-pull-secret." : "Check the node.";
  return new Fault(`The pod did not start (${cause}). ${remedy}`);
}

/** Short-lived privileged pods. Those that are left are deleted when the process exits. */
export class PrivilegedPods {
  readonly #run = randomUUID();
  readonly #image: Image;
  readonly #namespace: string;
  #owner: Promise<V1Job> | undefined;

  /** `workSeconds` is the longest that a pod is used for, once it runs. */
  constructor(
    private readonly cluster: Cluster,
    private readonly flags: PodFlags,
    image: Image,
    private readonly workSeconds: number,
  ) {
    this.#image = image;
    this.#namespace = `--namespace=${cluster.namespace}`;
    warn(`Running ${this.#image.image} in privileged pods in the namespace ${cluster.namespace}.`);
  }

  /** `work` gets the arguments that name the pod's container to `kubectl exec`. */
  async on<T>(node: ClusterNode, work: (container: string[]) => Promise<T>): Promise<T> {
    if (node.unreachable) throw new Fault(node.unreachable);
    this.#owner ??= this.#createOwner();
    const pod = await this.#create(
      privilegedPod(await this.#owner, node.name, this.#image, this.#lifetime()),
    );
    const name = `pod/${pod.metadata?.name}`;
    try {
      await this.#untilRunning(name);
      return await work(containerOf(pod));
    } finally {
      // If this fails, the exit tries again and reports it.
      await this.cluster.kubectl.run(["delete", this.#namespace, name, ...DELETE_NOW]).catch(() => {});
    }
  }

  /** With some slack for the calls to the API server. */
  #lifetime(): number {
    return this.flags.startTimeout + this.workSeconds + 10;
  }

  #create<T>(object: T): Promise<T> {
    const input = JSON.stringify(object);
    return this.cluster.kubectl.json<T>(["create", this.#namespace, "--filename=-"], { input });
  }

  #createOwner(): Promise<V1Job> {
    const { kubectl, nodes } = this.cluster;
    const seconds = this.#lifetime() * Math.ceil(nodes.length / this.flags.parallel);
    const remove = (): void => {
      // The Job goes first, so that the garbage collector takes a pod whose creation was still under way.
      const all = [
        "delete",
        this.#namespace,
        "jobs,pods",
        `--selector=${RUN_LABEL}=${this.#run}`,
        ...DELETE_NOW,
      ];
      if (!kubectl.runBlocking(all)) warn(`Pods may be left. Kubernetes deletes them within ${seconds}s.`);
    };
    process.once("exit", remove);
    return this.#create(ownerJob(this.#run, this.#image, seconds));
  }

  async #untilRunning(name: string): Promise<void> {
    const { timeout, startTimeout } = this.flags;
    const began = performance.now();
    for (let pause = 500; ; pause = Math.min(1.3 * pause, 3000)) {
      await sleep(pause);
      const pod = await this.cluster.kubectl.json<V1Pod>(["get", this.#namespace, name]);
      if (isRunning(pod)) return;
      const failed = startFailure(pod);
      if (failed) throw failed;
      const seconds = (performance.now() - began) / 1000;
      // The kubelet sets startTime before it pulls the image, so a slow pull is not taken for silence.
      if (!pod.status?.startTime && seconds > timeout) throw noAnswer(timeout);
      if (seconds > startTimeout)
        throw new Fault(
          `The pod did not start within ${startTimeout}s. See \`kubectl -n ${this.cluster.namespace} events\`, or raise --start-timeout.`,
        );
    }
  }
}
