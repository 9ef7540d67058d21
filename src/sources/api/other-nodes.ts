import { fieldAt } from "../../model/problem.ts";
import type { SourceContext } from "../source.ts";
import type { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";

const NODES = { name: "nodes", path: "/api/v1/nodes" } as const;

const WHOLE_NODES: Resource = {
  ...NODES,
  kind: "NodeAddresses",
  selectors: {},
  ifForbidden: "it does not know their addresses, and port ranges get no new address but ClusterIPs",
};

/** The table of `kubectl get nodes -o wide` is the only form that has a Node's address without its whole status. */
function nodeTable(): Resource {
  let columns: unknown[] = [];
  return {
    ...NODES,
    kind: "NodeSummary",
    selectors: { includeObject: "None" },
    ifForbidden: "it does not know their addresses, and cannot tell that one is dead",
    table: {
      accept: "application/json;as=Table;v=v1;g=meta.k8s.io",
      objectsOf(table) {
        const [definitions, rows] = [fieldAt(table, "columnDefinitions"), fieldAt(table, "rows")];
        // A watch sends them only with its first event.
        if (Array.isArray(definitions) && definitions.length > 0)
          columns = definitions.map((column) => fieldAt(column, "name"));
        return (Array.isArray(rows) ? rows : []).map((row) => {
          const cell = (name: string): unknown => fieldAt(row, "cells", String(columns.indexOf(name)));
          const addresses = [{ address: cell("Internal-IP") }, { address: cell("External-IP") }];
          return { metadata: { name: cell("Name") }, status: { addresses } };
        });
      },
    },
  };
}

/** Follows all Nodes only while something wants them, since in a large cluster that watch is dear. Nothing waits for it. */
export function followOtherNodes(client: ApiClient, context: SourceContext, tuning: ApiTuning): void {
  const { store } = context;
  // A Node is ten times as large as a Service.
  const smallPages = { ...tuning, pageSize: Math.ceil(tuning.pageSize / 10) };
  for (const resource of [WHOLE_NODES, nodeTable()]) {
    const forget = (): void => store.forget(resource.kind);
    let watch: AbortController | undefined;
    const follow = (): void => {
      if (!store.isWanted(resource.kind)) {
        watch?.abort();
        watch = undefined;
        forget();
      } else if (!watch) {
        watch = new AbortController();
        const signal = AbortSignal.any([context.signal, watch.signal]);
        void new ListWatch(
          client,
          resource,
          { ...context, signal },
          resource.table ? tuning : smallPages,
        ).run(() => {}, forget);
      }
    };
    store.onWanted(follow);
    follow();
  }
}
