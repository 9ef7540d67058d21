import { SKIP_LABELS } from "../../model/fields.ts";
import type { FirstView, Source, SourceContext } from "../source.ts";
import { type ConnectOptions, loadAccess } from "./access.ts";
import { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";

export { type ApiClient, ApiError, type ApiRequest } from "./client.ts";
export type { ApiTuning, ConnectOptions };

const TUNING: ApiTuning = {
  // A page is parsed in one go, and health checks wait for that.
  pageSize: 250,
  // The server sends a bookmark about once a minute.
  silenceMs: 90_000,
  watchSeconds: 300,
  minBackoffMs: 500,
  maxBackoffMs: 15_000,
};

/** Sends nothing yet. Throws a Fault if the configuration could never work. */
export function connect(options: ConnectOptions): ApiClient {
  return new ApiClient(loadAccess(options));
}

/** Resolves when the first list of every kind has arrived, and tries until then. */
export function apiSource(client: ApiClient, tuning: Partial<ApiTuning> = {}): Source {
  return async (context: SourceContext): Promise<FirstView> => {
    const firstLists = resources(context.nodeName).map(
      (resource) =>
        new Promise<void>((resolve, reject) => {
          const loop = new ListWatch(client, resource, context, { ...TUNING, ...tuning });
          loop.run(resolve).then(() => reject(context.signal.reason), reject);
        }),
    );
    await Promise.all(firstLists);
    return { complete: Promise.resolve() };
  };
}

function resources(nodeName: string): Resource[] {
  const served = { labelSelector: SKIP_LABELS.map((label) => `!${label}`).join(",") };
  return [
    { kind: "Service", name: "services", path: "/api/v1/services", selectors: served },
    {
      kind: "EndpointSlice",
      name: "endpointslices",
      path: "/apis/discovery.k8s.io/v1/endpointslices",
      selectors: served,
    },
    {
      kind: "Node",
      name: "nodes",
      path: "/api/v1/nodes",
      selectors: { fieldSelector: `metadata.name=${nodeName}` },
    },
    {
      kind: "Pod",
      name: "pods",
      path: "/api/v1/pods",
      selectors: { fieldSelector: `spec.nodeName=${nodeName}` },
    },
  ];
}
