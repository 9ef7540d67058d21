import type { SourceContext } from "../source.ts";
import type { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";

const ALL_NODES: Resource = {
  kind: "NodeAddresses",
  name: "nodes",
  path: "/api/v1/nodes",
  selectors: {},
  ifForbidden:
    "it does not know their addresses: port ranges get no new address but ClusterIPs, and failover finds no dead node",
};

/**
 * Follows the addresses of all Nodes only while port ranges or failover need them, since in a large cluster that watch is
 * dear. Nothing waits for it.
 */
export function followOtherNodes(client: ApiClient, context: SourceContext, tuning: ApiTuning): void {
  const { store } = context;
  const forget = (): void => store.forget("NodeAddresses");
  let watch: AbortController | undefined;
  const follow = (): void => {
    if (!context.failover && !store.needsAllNodes) {
      watch?.abort();
      watch = undefined;
      forget();
    } else if (!watch) {
      watch = new AbortController();
      const signal = AbortSignal.any([context.signal, watch.signal]);
      void new ListWatch(client, ALL_NODES, { ...context, signal }, tuning).run(() => {}, forget);
    }
  };
  store.onChange(({ kind }) => kind === "Service" && follow());
  follow();
}
