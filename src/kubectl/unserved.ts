/** What to do about a node that has neither a ready agent nor kube-proxy. */
import { HAND_BACK_LABEL } from "../model/records.ts";
import type { ClusterNode } from "./cluster.ts";
import { KUBE_PROXY_LABEL } from "./kube-proxy.ts";

export const UNSERVED: string = "No ready agent or kube-proxy follows the Services on this node.";

export function isHandedBack({ labels }: ClusterNode): boolean {
  return (labels[HAND_BACK_LABEL] ?? "false") !== "false";
}

export function remedyFor(node: ClusterNode): string {
  const agent = isHandedBack(node)
    ? `Remove the node's label ${HAND_BACK_LABEL}`
    : node.pod
      ? "Correct the release's values, or run helm rollback"
      : "Upgrade the release so that its nodeSelector, affinity and tolerations take in the node";
  const back =
    node.labels[KUBE_PROXY_LABEL] === "off"
      ? "run `kubectl fairlead migrate --back --node NODE`"
      : "start kube-proxy";
  return `${agent}, or else ${back}.`;
}
