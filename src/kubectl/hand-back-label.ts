import { warning } from "../doctor/finding.ts";
import { HAND_BACK_LABEL } from "../model/records.ts";
import type { ClusterNode } from "./cluster.ts";
import type { Check } from "./findings.ts";

/** The label outlives an uninstall. At the next move from kube-proxy, its node would be left with no proxy. */
export function checkHandBackLabel({ labels }: ClusterNode): Check[] {
  if ((labels[HAND_BACK_LABEL] ?? "false") === "false") return [];
  const finding = warning(
    `The node has the label ${HAND_BACK_LABEL}, so it gets no agent and needs kube-proxy.`,
    `Before you stop kube-proxy there, run: kubectl label node NODE ${HAND_BACK_LABEL}-`,
  );
  return [{ check: "hand-back", ...finding }];
}
