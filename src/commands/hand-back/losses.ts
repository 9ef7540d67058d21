/** What this node serves or guards, and kube-proxy would not. */

import type { SyncOptions } from "../../agent/options.ts";
import { nodeOf } from "../../agent/planner.ts";
import { SPLIT_ANNOTATION } from "../../features/split/annotation.ts";
import type { BindAddress } from "../../http/server.ts";
import { contains } from "../../model/address.ts";
import { PORT_RANGES_ANNOTATION, type ServiceRecord, SOURCE_RANGES_ANNOTATION } from "../../model/records.ts";
import type { Store } from "../../model/store.ts";
import { loadNative } from "../../native.ts";
import { rulesIn } from "../../netfilter/rules.ts";
import { readTables } from "../../netfilter/tables.ts";
import { planHostPorts } from "../../plan/host-ports.ts";
import { servesNodePorts } from "../../plan/node.ts";
import { honoursExternalIpsAt, nodePortAddressesAt } from "../shared/kube-proxy.ts";

export interface LossOptions extends SyncOptions {
  readonly kubeProxyMetrics: BindAddress;
}

/** kube-proxy ignores these, so ports would close, or open to all, or lead to other pods. */
const PORT_ANNOTATIONS: readonly string[] = [
  PORT_RANGES_ANNOTATION,
  SOURCE_RANGES_ANNOTATION,
  SPLIT_ANNOTATION,
];

/** The nftables tables of portmap and CRI-O. */
const HOST_PORT_TABLES: readonly string[] = ["cni_hostport", "crio-hostports"];

/** A pod has these rules from its start, or never. So the CNI's present configuration does not tell. */
async function hostPortTargets(): Promise<Set<string>> {
  const rules = (await readTables(["nat", ...HOST_PORT_TABLES])).flatMap((table) =>
    rulesIn(table).filter(({ chain }) => table.name !== "nat" || /^(CNI-DN|KUBE-HP)-/.test(chain)),
  );
  return new Set(rules.flatMap(({ rule: { action } }) => (action.kind === "dnat" ? action.targets : [])));
}

async function unmappedHostPorts(store: Store): Promise<string[]> {
  if (store.all("Pod").size === 0) return [];
  const mapped = await hostPortTargets();
  return [...store.all("Pod")]
    .filter(([, pod]) =>
      planHostPorts(pod).ports.some(({ backends }) => [...backends.keys()].some((id) => !mapped.has(id))),
    )
    .map(([key]) => `the pod ${key} has a hostPort with no portmap rule`);
}

async function openedAddresses(store: Store, options: LossOptions): Promise<string[]> {
  const hasNodePort = ({ ports }: ServiceRecord): boolean => ports.some(({ nodePort }) => nodePort > 0);
  if (options.nodePortAddresses.length === 0 || ![...store.all("Service").values()].some(hasNodePort))
    return [];
  const [node, theirs] = [nodeOf(store, options), await nodePortAddressesAt(options.kubeProxyMetrics)];
  return loadNative()
    .addresses()
    .filter(({ scope, address }) => scope === 0 && servesNodePorts(address, node, theirs))
    .filter(({ address }) => !servesNodePorts(address, node, options.nodePortAddresses))
    .map(({ address }) => `NodePorts are closed on ${address} and kube-proxy's nodePortAddresses open them`);
}

export async function losses(store: Store, options: LossOptions): Promise<string[]> {
  const { externalIpCidrs } = options;
  const found = [...(await unmappedHostPorts(store)), ...(await openedAddresses(store, options))];
  const gateOpens = !options.allowExternalIps && (await honoursExternalIpsAt(options.kubeProxyMetrics));
  for (const [key, { annotations = {}, externalIPs }] of store.all("Service")) {
    for (const name of PORT_ANNOTATIONS)
      if (name in annotations) found.push(`the Service ${key} has ${name}`);
    if (externalIpCidrs && externalIPs.some((ip) => !externalIpCidrs.some((cidr) => contains(cidr, ip))))
      found.push(`the Service ${key} has an externalIP that --external-ip-cidrs refuses`);
    else if (gateOpens && externalIPs.length > 0)
      found.push(`the Service ${key} has an externalIP that only Fairlead's AllowServiceExternalIPs refuses`);
  }
  return found;
}
