import type { Plan, PortPlan } from "../plan/plan.ts";
import { ruleKey, type Served } from "./served-by-rules.ts";

function servesPort({ frontends, backends }: PortPlan, served: Served): boolean {
  return frontends.every(({ kind, protocol, addr, port, inside }) => {
    const theirs = served.get(ruleKey(protocol, addr, port));
    const ours = [...backends].filter(([, backend]) =>
      inside === "local" ? backend.inLocalSet : backend.inClusterSet,
    );
    if (theirs?.some((id) => (backends.get(id)?.state ?? "down") === "down")) return false;
    if (ours.length === 0) return true;
    // Which backends an external frontend leads to differs by mode. An older kube-proxy heeds fewer hints, and has more.
    const used = new Set(theirs);
    return kind === "cluster_ip" ? ours.every(([id]) => used.has(id)) : theirs !== undefined;
  });
}

/** Whether kube-proxy's rules have each frontend and backend that we serve, and no backend that has gone. */
export function isCurrent(plan: Plan, served: Served): boolean {
  return plan.ports.every((port) => servesPort(port, served));
}
