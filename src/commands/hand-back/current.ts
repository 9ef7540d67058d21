import type { Plan, PortPlan } from "../../plan/plan.ts";
import { ruleKey, type Served } from "./served-by-rules.ts";

function servesPort({ frontends, backends }: PortPlan, served: Served): boolean {
  return frontends.every(({ kind, protocol, addr, port, inside, match }) => {
    // kube-proxy never has these. losses.ts tells of them.
    if (match === "port_range") return true;
    const theirs = served.get(ruleKey(protocol, addr, port));
    const ours = [...backends].filter(([, backend]) =>
      inside === "local" ? backend.inLocalSet : backend.inClusterSet,
    );
    // Which backends an external frontend leads to differs by mode, and two Services may claim one.
    if (kind !== "cluster_ip") return ours.length === 0 || theirs !== undefined;
    const used = new Set(theirs);
    const hasGone = (id: string): boolean => (backends.get(id)?.state ?? "down") === "down";
    // An older kube-proxy heeds fewer hints, and so may use more backends.
    return ours.every(([id]) => used.has(id)) && ![...used].some(hasGone);
  });
}

/** Whether kube-proxy's rules have each frontend and backend that we serve, and no backend that has gone. */
export function isCurrent(plan: Plan, served: Served): boolean {
  return plan.ports.every((port) => servesPort(port, served));
}
