/** Whether kube-proxy runs on this node. */

import { Fault } from "../fault.ts";
import { getText } from "../host/http-get.ts";
import { readProcesses, showsNode } from "../host/processes.ts";

export type Mode = "iptables" | "ipvs" | "nftables";

interface Address {
  readonly host: string;
  readonly port: number;
}

/** Undefined unless it is kube-proxy that answers there. */
export async function modeAt(metrics: Address): Promise<Mode | undefined> {
  const answer = (await getText(metrics, "/proxyMode"))?.trim();
  return (["iptables", "ipvs", "nftables"] as const).find((mode) => mode === answer);
}

/** Whether the kube-proxy that runs now has written rules. It answers on its ports before that. */
export async function hasSynced(metrics: Address): Promise<boolean> {
  const text = (await getText(metrics, "/metrics")) ?? "";
  const samples = text.matchAll(/^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* (\S+)$/gm);
  return [...samples].some(([, seconds]) => Number(seconds) > 0);
}

/** One that started after the agent has no port, and one that is part of k3s has no process of its own. */
export async function isRunning(metrics: Address, proc: string): Promise<boolean> {
  const processes = readProcesses(proc);
  if (!showsNode(processes))
    throw new Fault(`${proc} does not show the node's processes. Name the node's /proc with --proc-root`);
  return (
    processes.some(({ name, hostNetwork }) => hostNetwork && name === "kube-proxy") ||
    Boolean(await modeAt(metrics))
  );
}
