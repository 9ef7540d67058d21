/** The cluster's kube-proxy, and the label that keeps it off a node. */
import type {
  V1DaemonSet,
  V1NodeSelectorRequirement,
  V1NodeSelectorTerm,
  V1Pod,
} from "@kubernetes/client-node";
import { Fault } from "../fault.ts";
import { isReady } from "./agent-pod.ts";
import type { Kubectl } from "./kubectl.ts";

export const KUBE_PROXY_LABEL = "fairlead/kube-proxy";
const SYSTEM = "--namespace=kube-system";
const KEPT_OFF: V1NodeSelectorRequirement = { key: KUBE_PROXY_LABEL, operator: "NotIn", values: ["off"] };

/** Of a DaemonSet, or a static pod. */
export function isKubeProxy({ metadata }: V1Pod): boolean {
  return metadata?.namespace === "kube-system" && metadata.name?.startsWith("kube-proxy-") === true;
}

/** Empty for a user who may not list those pods. */
export async function nodesWithKubeProxy(kubectl: Kubectl): Promise<Set<string | undefined>> {
  const { items } = await kubectl
    .json<{ items: V1Pod[] }>(["get", "pods", SYSTEM])
    .catch(() => ({ items: [] }));
  return new Set(items.filter((pod) => isKubeProxy(pod) && isReady(pod)).map(({ spec }) => spec?.nodeName));
}

export async function readKubeProxy(kubectl: Kubectl): Promise<V1DaemonSet> {
  const text = await kubectl.text([
    "get",
    "daemonset/kube-proxy",
    SYSTEM,
    "--ignore-not-found",
    "--output=json",
  ]);
  if (text.trim() !== "") return JSON.parse(text) as V1DaemonSet;
  throw new Fault(
    "There is no DaemonSet kube-proxy in kube-system, and migrate moves no other kind. With kubeadm, this brings it back: kubeadm init phase addon kube-proxy",
  );
}

function termsOf({ spec }: V1DaemonSet): V1NodeSelectorTerm[] {
  const required =
    spec?.template.spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  return required?.nodeSelectorTerms ?? [{}];
}

function hasRequirement({ matchExpressions = [] }: V1NodeSelectorTerm): boolean {
  return matchExpressions.some(
    ({ key, operator, values }) =>
      key === KEPT_OFF.key && operator === KEPT_OFF.operator && values?.includes("off"),
  );
}

export function heedsLabel(kubeProxy: V1DaemonSet): boolean {
  return termsOf(kubeProxy).every(hasRequirement);
}

/** The patch keeps the affinity that kube-proxy has. The change restarts its pods, whose rules serve meanwhile. */
export async function makeHeedLabel(kubectl: Kubectl): Promise<void> {
  const nodeSelectorTerms = termsOf(await readKubeProxy(kubectl)).map((term) =>
    hasRequirement(term) ? term : { ...term, matchExpressions: [...(term.matchExpressions ?? []), KEPT_OFF] },
  );
  const nodeAffinity = { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } };
  const patch = JSON.stringify({ spec: { template: { spec: { affinity: { nodeAffinity } } } } });
  await kubectl.text(["patch", "daemonset/kube-proxy", SYSTEM, "--type=merge", `--patch=${patch}`]);
}
