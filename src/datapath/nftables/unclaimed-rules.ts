import { type Chain, DSTNAT, HAS_NO_TAG, inEachFamily, tagDrop } from "./chain.ts";
import { daddr, daddrType, goto, isIn, isNot, isNotIn, LOCAL, meta, saddr } from "./expressions.ts";
import { SETS } from "./sets.ts";
import { SERVE_DEFERRED } from "./yield-rules.ts";

/**
 * Stops new flows to the Service range that nobody has translated. Sent on, they would circle between the node and a
 * router that has a route for the range. These chains come after those of kube-proxy, portmap and meshes.
 */
export const UNCLAIMED_CHAINS: readonly Chain[] = (["prerouting", "output"] as const).map((hook) => {
  const leavesNode = [HAS_NO_TAG, isIn(SETS.guarded, meta.nfproto), isNot(daddrType, LOCAL)];
  return {
    name: hook === "output" ? "sending_unclaimed" : "arriving_unclaimed",
    base: { type: "nat", hook, priority: DSTNAT + 10 },
    rules: [
      SERVE_DEFERRED,
      ...inEachFamily((family) => [
        [
          isIn(SETS.clusterIps[family], daddr(family)),
          ...leavesNode,
          tagDrop("undeclared_port"),
          goto("translate_or_defer"),
        ],
        [
          isIn(SETS.serviceCidrs[family], saddr(family), daddr(family)),
          isNotIn(SETS.otherClusterIps[family], daddr(family)),
          ...leavesNode,
          tagDrop("unallocated_address"),
          goto("translate_or_defer"),
        ],
      ]),
    ],
  };
});
