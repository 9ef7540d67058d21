import type { SourceContext } from "../source.ts";
import type { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";

const ALL_NODES: Resource = {
  kind: "NodeAddresses",
  name: "nodes",
  path: "/api/v1/nodes",
  selectors: {},
  ifForbidden: "it does not know their addresses, and port ranges are served only on ClusterIPs",
};

/** Resolves once the Nodes are listed, or cannot be. */
function follow(client: ApiClient, context: SourceContext, tuning: ApiTuning): Promise<void> {
  return new Promise(
    (resolve) => void new ListWatch(client, ALL_NODES, context, tuning).run(resolve, resolve).then(resolve),
  );
}

/**
 * Follows the addresses of all Nodes for as long as a Service has port ranges, since in a large cluster that watch is
 * dear. Resolves once the Services that the store has now can be planned.
 */
export function followOtherNodes(
  client: ApiClient,
  context: SourceContext,
  tuning: ApiTuning,
): Promise<void> {
  const { store } = context;
  let watch: AbortController | undefined;
  const check = async (): Promise<void> => {
    if (store.withPortRanges.size > 0 === (watch !== undefined)) return;
    if (watch) {
      watch.abort();
      watch = undefined;
      return store.forget("NodeAddresses");
    }
    watch = new AbortController();
    await follow(client, { ...context, signal: AbortSignal.any([context.signal, watch.signal]) }, tuning);
  };
  store.onChange(({ kind }) => void (kind === "Service" && check()));
  return check();
}
