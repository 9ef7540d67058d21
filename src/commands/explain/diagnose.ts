import type { Reach } from "../shared/probe.ts";
import type { ExplainedBackend } from "./explanation.ts";

/** Tells a fault of the Service from one of the network between the nodes. */
export function diagnose(
  backends: readonly ExplainedBackend[],
  results: ReadonlyMap<string, Reach>,
): string[] {
  const probed = backends.filter(({ backend }) => results.has(backend));
  const having = (reach: Reach): ExplainedBackend[] =>
    probed.filter(({ backend }) => results.get(backend) === reach);
  const list = (some: readonly ExplainedBackend[]): string => some.map(({ backend }) => backend).join(", ");
  const lost = having("unreachable");
  const cutOff = new Set(
    lost
      .filter((backend) => !backend.onThisNode)
      .map(({ node }) => node)
      .filter((node) => node && probed.every((b) => b.node !== node || lost.includes(b))),
  );
  const alone = lost.filter(({ node }) => !cutOff.has(node));
  const closed = having("closed");
  return [
    ...[...cutOff].map(
      (node) =>
        `This node cannot reach the pods of ${node}. Check the CNI's routes, that no firewall blocks its overlay port (UDP 8472 or 4789 for VXLAN), NetworkPolicy, and that they still run.`,
    ),
    ...(alone.length > 0
      ? [`${list(alone)} did not answer. Check that the pod exists, and NetworkPolicy.`]
      : []),
    ...(closed.length > 0
      ? [
          `The network is fine, but nothing listens on ${list(closed)}. Check the Service's targetPort, and that the pod does not listen on localhost only.`,
        ]
      : []),
  ];
}
