/** Where else the API server is: the address that the agent was given may die, as a managed control plane's do. */
import { readFileSync } from "node:fs";
import type { Logger } from "pino";
import { codeOf, messageOf } from "../../fault.ts";
import { withPort } from "../../model/address.ts";
import type { Store } from "../../model/store.ts";
import type { ApiClient } from "./client.ts";

const SERVICE = "default/kubernetes";
const PUBLISH_MS = 30_000;

/** Each as address:port, sorted. */
function serversIn(store: Store): string[] {
  const all = store
    .slicesOf(SERVICE)
    .flatMap(({ endpoints, ports }) =>
      endpoints.flatMap(({ address, ready }) => (ready && ports[0] ? withPort(address, ports[0].port) : [])),
    );
  return [...new Set(all)].sort();
}

/** An empty list is not told: an agent that took it could never hear of the next server. */
export function onServers(store: Store, listener: (servers: readonly string[]) => void): void {
  store.onChange(({ kind, before, after }) => {
    const servers =
      kind === "EndpointSlice" && (after ?? before)?.service === SERVICE ? serversIn(store) : [];
    if (servers.length > 0) listener(servers);
  });
}

/** The file is missing until an agent has published the addresses. */
export function readServers(file: string | undefined): string[] {
  try {
    return (file && readFileSync(file, "utf8").match(/[\w.:[\]]+:\d+/g)) || [];
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    return [];
  }
}

export interface Publishing {
  readonly client: ApiClient;
  readonly store: Store;
  readonly configMap: { readonly namespace: string; readonly name: string };
  /** Where the kubelet shows that ConfigMap's entry. */
  readonly file: string | undefined;
  readonly log: Logger;
}

/** For nodes that are new or have rebooted. Their kubelet, which has its own way to the API server, delivers it. */
export function publishServers({
  client,
  store,
  configMap: { namespace, name },
  file,
  log,
}: Publishing): void {
  const publish = (): void => {
    const addresses = serversIn(store).join("\n");
    if (addresses === "" || addresses === readServers(file).join("\n")) return;
    const path = `/api/v1/namespaces/${namespace}/configmaps/${name}`;
    client
      .request({
        method: "PATCH",
        path,
        body: { data: { addresses } },
        contentType: "application/merge-patch+json",
      })
      .catch((error) =>
        log.warn(`Cannot note the API servers in ${namespace}/${name}: ${messageOf(error)}.`),
      );
  };
  onServers(store, publish);
  setInterval(publish, PUBLISH_MS).unref();
}
