import type { V1Pod } from "@kubernetes/client-node";
import { Fault } from "../fault.ts";
import { type ClusterNode, isRunning } from "./cluster.ts";

export function isReady(pod: V1Pod): boolean {
  return pod.status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
}

export function isChartPod({ metadata }: V1Pod): boolean {
  const { "app.kubernetes.io/name": name, "app.kubernetes.io/component": component } = metadata?.labels ?? {};
  return name === "fairlead" && (component === "agent" || component === "hand-back");
}

export function isReadyAgent(pod: V1Pod): boolean {
  return (
    isChartPod(pod) &&
    isReady(pod) &&
    !pod.metadata?.deletionTimestamp &&
    !isHandingBack(pod) &&
    !isUninstalling(pod)
  );
}

const STARTING: readonly string[] = ["ContainerCreating", "PodInitializing", "Completed"];

/** Why a container of the pod does not run, unless it is merely starting. The text has the container's own last words. */
export function troubleOf({ status }: V1Pod): { reason: string; text: string } | undefined {
  for (const { state, lastState } of [
    ...(status?.initContainerStatuses ?? []),
    ...(status?.containerStatuses ?? []),
  ]) {
    const { reason, message } = state?.waiting ?? state?.terminated ?? {};
    if (!reason || STARTING.includes(reason)) continue;
    const words = (reason === "CrashLoopBackOff" && lastState?.terminated?.message) || message;
    return { reason, text: words ? `${reason}: ${words.trim().replace(/\.$/, "").slice(-400)}` : reason };
  }
  return undefined;
}

export function isHandingBack(pod: V1Pod): boolean {
  return pod.spec?.containers[0]?.name === "hand-back";
}

/** Under the chart's value `uninstall`, an init container cleans the node and the pod then only sleeps. */
export function isUninstalling(pod: V1Pod): boolean {
  return pod.spec?.containers[0]?.command?.some((word) => word.includes("sleep infinity")) ?? false;
}

/** The arguments that name a container, by default the pod's first, to `kubectl exec` and `kubectl logs`. */
export function containerOf(
  { metadata, spec }: V1Pod,
  name: string | undefined = spec?.containers[0]?.name,
): string[] {
  return [`--namespace=${metadata?.namespace}`, `--container=${name}`, `${metadata?.name}`];
}

export function runningPod({ unreachable, pod }: ClusterNode): V1Pod {
  if (unreachable) throw new Fault(unreachable);
  if (!pod)
    throw new Fault("The node has no agent. `kubectl fairlead doctor` tells whether programs are left.");
  if (isRunning(pod)) return pod;
  const reason = troubleOf(pod)?.text ?? pod.status?.phase;
  const { namespace, name } = pod.metadata ?? {};
  throw new Fault(`The agent is not running (${reason}). See: kubectl -n ${namespace} describe pod ${name}`);
}

/** The container in which `fairlead` sees the node's maps. */
export function agentContainer(node: ClusterNode): string[] {
  const pod = runningPod(node);
  if (isUninstalling(pod)) throw new Fault("Fairlead is uninstalled from the node.");
  if (isHandingBack(pod) && isReady(pod)) throw new Fault("The node is handed back to kube-proxy.");
  return containerOf(pod);
}
