/** What the agents of a cluster keep for one another. */
import { existsSync } from "node:fs";
import type { Logger } from "pino";
import type { Config } from "../config/config.ts";
import { parseKeys, readKeyFile } from "../config/key-file.ts";
import type { Pins } from "../datapath/state/pins.ts";
import type { Store } from "../model/store.ts";
import type { ApiClient } from "../sources/api/client.ts";
import { ensureKey } from "../sources/api/key-secret.ts";
import { onServers, publishServers, readServers } from "../sources/api/servers.ts";

/** Has the client try the `kubernetes` Service's last endpoints when its own address fails, also after a restart. */
export function followServers(
  client: ApiClient,
  store: Store,
  pins: Pins,
  config: Config,
  log: Logger,
): void {
  const { apiServersFile: file, apiServersConfigMap: configMap } = config;
  onServers(store, (servers) => {
    for (const server of servers) pins.note("api-servers", server);
    for (const old of pins.notes("api-servers")) if (!servers.includes(old)) pins.remove("api-servers", old);
  });
  client.otherServers = () => [...new Set([...pins.notes("api-servers"), ...readServers(file)])];
  if (configMap) publishServers({ client, store, configMap, file, log });
}

/** The kubelet takes up to a minute to show a key that an agent has made. Until then it comes from the Secret itself. */
export function keyReader(
  client: ApiClient | undefined,
  { clusterKeyFile: file, clusterKeySecret: secret }: Config,
  log: Logger,
): (() => readonly string[] | undefined) | undefined {
  if (file === undefined) return undefined;
  if (!client || !secret) return () => readKeyFile(file);
  let asked = false;
  let text: string | undefined;
  return () => {
    if (existsSync(file)) {
      [asked, text] = [false, undefined];
      return readKeyFile(file);
    }
    if (!asked) void ensureKey(client, secret, log).then((found) => (text = found));
    asked = true;
    return text === undefined ? undefined : parseKeys(text, `The Secret ${secret.namespace}/${secret.name}`);
  };
}
