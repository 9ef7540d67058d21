/** What can be learnt of the kube-proxy that runs on this node. */

import { Fault } from "../fault.ts";
import type { BindAddress } from "../health/http.ts";
import { getText } from "../host/http-get.ts";
import { readProcesses, showsNode } from "../host/processes.ts";
import { canonicalCidr } from "../model/address.ts";

export type Mode = "iptables" | "ipvs" | "nftables";

/** Undefined unless it is kube-proxy that answers there. */
export async function modeAt(metrics: BindAddress): Promise<Mode | undefined> {
  const answer = (await getText(metrics, "/proxyMode"))?.trim();
  return (["iptables", "ipvs", "nftables"] as const).find((mode) => mode === answer);
}

/** Whether the kube-proxy that runs now has written rules. It answers on its ports before that. */
export async function hasSynced(metrics: BindAddress): Promise<boolean> {
  const text = (await getText(metrics, "/metrics")) ?? "";
  const samples = text.matchAll(/^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* (\S+)$/gm);
  return [...samples].some(([, seconds]) => Number(seconds) > 0);
}

/** Empty stands for all, and so does a kube-proxy that does not say. */
export async function nodePortAddressesAt(metrics: BindAddress): Promise<string[]> {
  const limits: string[] = [];
  // The field's case, and its place, differ between versions.
  JSON.parse((await getText(metrics, "/configz")) ?? "{}", (key, value: unknown) => {
    if (/^nodePortAddresses$/i.test(key) && Array.isArray(value)) limits.push(...value.map(String));
    return value;
  });
  return limits.flatMap((limit) => (limit === "primary" ? limit : (canonicalCidr(limit) ?? [])));
}

/** One that started after the agent has no port, and one that is part of k3s has no process of its own. */
export async function isRunning(metrics: BindAddress, proc: string): Promise<boolean> {
  const processes = readProcesses(proc);
  if (!showsNode(processes))
    throw new Fault(`${proc} does not show the node's processes. Name the node's /proc with --proc-root`);
  return (
    processes.some(({ name, hostNetwork }) => hostNetwork && name === "kube-proxy") ||
    Boolean(await modeAt(metrics))
  );
}
