import { fieldAt, type Problem } from "../../model/problem.ts";
import type { Kind, PodRecord, Records, ServiceRecord } from "../../model/records.ts";
import { SERVICE_LABEL } from "../../model/slice.ts";

/** Names what a cluster would have filled in, and whose absence leaves something unserved. */
export function advice(kind: Kind, object: unknown, record: Records[Kind] | undefined): Problem[] {
  if (kind === "Service" && record && !("otherProxy" in record))
    return serviceAdvice(object, record as ServiceRecord);
  if (kind === "Pod" && (record as PodRecord | undefined)?.addresses.length === 0) {
    return [{ path: ["status", "podIP"], cause: "is missing, so the pod's hostPorts lead nowhere" }];
  }
  if (kind === "EndpointSlice" && !fieldAt(object, "metadata", "labels", SERVICE_LABEL)) {
    return [
      { path: ["metadata", "labels"], cause: `has no ${SERVICE_LABEL}, so the slice belongs to no Service` },
    ];
  }
  return [];
}

function serviceAdvice(object: unknown, service: ServiceRecord): Problem[] {
  const type = fieldAt(object, "spec", "type");
  const problems: Problem[] = [];
  for (const [index, { port, nodePort }] of service.ports.entries()) {
    const path = ["spec", "ports", index, "nodePort"];
    if (nodePort !== 0) continue;
    if (type === "NodePort") {
      problems.push({
        path,
        cause: `is missing, and only a cluster allocates one, so port ${port} has no NodePort`,
      });
    } else if (fieldAt(object, ...path)) {
      problems.push({ path, cause: "is ignored unless spec.type is NodePort or LoadBalancer" });
    }
  }
  const addresses = service.clusterIPs.length + service.externalIPs.length + service.loadBalancerIPs.length;
  if (addresses === 0 && service.ports.every(({ nodePort }) => nodePort === 0)) {
    problems.push({
      path: ["spec"],
      cause: "has no frontend. Give it a clusterIP, a nodePort or externalIPs",
    });
  }
  return problems;
}
