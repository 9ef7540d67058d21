import { SKIP_LABELS } from "../../model/fields.ts";
import type { FirstView, Source, SourceContext } from "../source.ts";
import { type ConnectOptions, loadAccess } from "./access.ts";
import { ApiClient } from "./client.ts";
import { type ApiTuning, ListWatch, type Resource } from "./list-watch.ts";
import { followOtherNodes } from "./other-nodes.ts";
import { followServiceCidrs } from "./service-cidrs.ts";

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

/** Resolves when the first list of every kind has arrived, or for pods has been forbidden, and tries until then. */
export function apiSource(client: ApiClient, tuning: Partial<ApiTuning> = {}): Source {
  return async (context: SourceContext): Promise<FirstView> => {
    const follow = (resource: Resource, onListed: () => void = () => {}): Promise<void> =>
      new Promise((resolve, reject) => {
        const loop = new ListWatch(client, resource, context, { ...TUNING, ...tuning });
        const listed = (): void => resolve(onListed());
        loop.run(listed, resolve).then(() => reject(context.signal.reason), reject);
      });
    followOtherNodes(client, context, { ...TUNING, ...tuning });
    const firstLists: Promise<void>[] = [];
    const podsComplete = new Promise<void>((resolve) => {
      for (const resource of resources(context.nodeName))
        firstLists.push(follow(resource, resource.kind === "Pod" ? resolve : undefined));
    });
    followServiceCidrs(client, context, { ...TUNING, ...tuning });
    await Promise.all(firstLists);
    return { servicesComplete: Promise.resolve(), podsComplete };
  };
}

function resources(nodeName: string): Resource[] {
  const served = { labelSelector: SKIP_LABELS.map((label) => `!${label}`).join(",") };
  return [
    // Other proxies' Services too, since their ClusterIPs must be left alone.
    { kind: "Service", name: "services", path: "/api/v1/services", selectors: {} },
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
      // kube-proxy's own role may not list them.
      ifForbidden: "hostPorts are not followed, and those that are programmed stay",
    },
  ];
}
