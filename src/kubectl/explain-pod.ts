/** `explain --from pod/NAME` asks only that pod's node. */
import type { V1Pod } from "@kubernetes/client-node";
import { Fault } from "../fault.ts";
import { shown } from "../model/text.ts";
import type { Cluster, ClusterNode } from "./cluster.ts";
import { flagsFrom } from "./kubectl.ts";

export interface ClientPod {
  readonly node: ClusterNode;
  /** For `fairlead explain` there, which cannot ask the API server. */
  readonly flags: string[];
  readonly hasOwnNetwork: boolean;
}

/** `name` may have a namespace of its own. */
export async function findClientPod(
  { kubectl, allNodes }: Cluster,
  name: string,
  byDefault: string,
): Promise<ClientPod> {
  const [namespace, own = ""] = name.includes("/") ? name.split("/") : [byDefault, name];
  const query = ["get", "pod", `--namespace=${namespace}`, "--output=json", "--", own];
  const { metadata, spec, status }: V1Pod = JSON.parse(await kubectl.text(query));
  const node = allNodes.find((each) => each.name === spec?.nodeName);
  const addresses = status?.podIPs?.map(({ ip }) => ip) ?? [];
  if (!node || addresses.length === 0 || /Succeeded|Failed/.test(status?.phase ?? ""))
    throw new Fault(
      `The pod ${shown(`${namespace}/${own}`)} is ${status?.phase}, and has no network to dial from.`,
    );
  if (spec?.hostNetwork) return { node, flags: ["--from=node"], hasOwnNetwork: false };
  // The cgroup of a static pod has another UID than its mirror.
  const uid = metadata?.annotations?.["kubernetes.io/config.mirror"] ?? metadata?.uid;
  return {
    node,
    flags: flagsFrom({ from: `pod/${own}`, "pod-uid": uid, "pod-address": addresses }),
    hasOwnNetwork: true,
  };
}
