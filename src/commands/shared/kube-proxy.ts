/** What can be learnt of the kube-proxy that runs on this node. */

import { Fault } from "../../fault.ts";
import { type Process, readProcesses, showsNode } from "../../host/processes.ts";
import type { BindAddress } from "../../http/server.ts";
import { FAMILIES, withPort } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import { nodePortLimit } from "../../plan/node.ts";

export const KUBE_PROXY_TABLE: string = "kube-proxy";

/** Asks kube-proxy or the agent, by the address that it listens on. Undefined unless it answers 200 in time. */
export function askProxy({ host, port }: BindAddress, path: string): Promise<string | undefined> {
  return fetch(`http://${withPort(host, port)}${path}`, {
    redirect: "error",
    signal: AbortSignal.timeout(3000),
  })
    .then((response) => (response.ok ? response.text() : response.body?.cancel().then(() => undefined)))
    .catch(() => undefined);
}

export function isKubeProxy({ name, hostNetwork }: Process): boolean {
  return hostNetwork && name === "kube-proxy";
}

export type Mode = "iptables" | "ipvs" | "nftables";

/** Undefined unless it is kube-proxy that answers there. */
export async function modeAt(metrics: BindAddress): Promise<Mode | undefined> {
  const answer = (await askProxy(metrics, "/proxyMode"))?.trim();
  return (["iptables", "ipvs", "nftables"] as const).find((mode) => mode === answer);
}

/**
 * The families in which the kube-proxy that runs now has finished a sync. It answers on its ports before that. It sets
 * the timestamp once the rules are written, and counts the sync only after it has also cleared conntrack of the UDP
 * entries from our time, which would get round those rules.
 */
export async function syncedFamilies(metrics: BindAddress): Promise<Family[]> {
  const text = (await askProxy(metrics, "/metrics")) ?? "";
  const isSet = (name: string, family: Family): boolean => {
    // An older kube-proxy has one sample for both families.
    const sample = `^kubeproxy_sync_proxy_rules_${name}(?:\\{ip_family="${family}"\\})? (\\S+)$`;
    return Number(new RegExp(sample, "m").exec(text)?.[1]) > 0;
  };
  return FAMILIES.filter(
    (family) => isSet("last_timestamp_seconds", family) && isSet("duration_seconds_count", family),
  );
}

/** kube-proxy's settings by their names in lower case, since a field's case and place differ between versions. */
export async function settingsAt(metrics: BindAddress): Promise<Map<string, unknown>> {
  const settings = new Map<string, unknown>();
  JSON.parse((await askProxy(metrics, "/configz")) ?? "{}", (key, value: unknown) => {
    // A setting that each mode has of its own counts if any has it.
    if (!settings.get(key.toLowerCase())) settings.set(key.toLowerCase(), value);
    return value;
  });
  return settings;
}

/** Empty stands for all, and so does a kube-proxy that does not say. */
export async function nodePortAddressesAt(metrics: BindAddress): Promise<string[]> {
  const limits = (await settingsAt(metrics)).get("nodeportaddresses");
  return Array.isArray(limits) ? limits.flatMap((limit) => nodePortLimit(String(limit)) ?? []) : [];
}

export async function honoursExternalIpsAt(metrics: BindAddress): Promise<boolean> {
  return (await settingsAt(metrics)).get("allowserviceexternalips") !== false;
}

/** One that started after the agent has no port, and one that is part of k3s has no process of its own. */
export async function isRunning(metrics: BindAddress, proc: string): Promise<boolean> {
  const processes = readProcesses(proc);
  if (!showsNode(processes))
    throw new Fault(`${proc} does not show the node's processes. Name the node's /proc with --proc-root`);
  return processes.some(isKubeProxy) || Boolean(await modeAt(metrics));
}
