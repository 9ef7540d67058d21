/** What this node serves or guards, and kube-proxy would not. */
import { contains } from "../model/address.ts";
import type { Store } from "../model/store.ts";
import { planHostPorts } from "../plan/host-ports.ts";
import { optionOf, savedTables } from "./iptables.ts";
import { listTable, nftTables, targetsIn } from "./nftables.ts";

/** kube-proxy ignores these, so the first one's ports would close and the second one's open to all. */
const PORT_ANNOTATIONS: readonly string[] = ["fairlead/port-ranges", "fairlead/source-ranges"];

/** The nftables tables of portmap and CRI-O. */
const HOST_PORT_TABLES: readonly string[] = ["cni_hostport", "crio-hostports"];

/** A pod has these rules from its start, or never. So the CNI's present configuration does not tell. */
async function hostPortTargets(): Promise<Set<string>> {
  const rules = (await savedTables()).flatMap(({ rules }) => rules);
  const fromIptables = rules
    .filter(({ chain }) => /^(CNI-DN|KUBE-HP)-/.test(chain))
    .flatMap(({ line }) => optionOf(line, "--to-destination") ?? []);
  const tables = (await nftTables()).filter(({ name }) => HOST_PORT_TABLES.includes(name));
  const text = (await Promise.all(tables.map(listTable))).join("");
  return new Set([...fromIptables, ...targetsIn(text)]);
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

export async function losses(
  store: Store,
  externalIpCidrs: readonly string[] | undefined,
): Promise<string[]> {
  const found = await unmappedHostPorts(store);
  for (const [key, { annotations = {}, externalIPs }] of store.all("Service")) {
    for (const name of PORT_ANNOTATIONS)
      if (name in annotations) found.push(`the Service ${key} has ${name}`);
    if (externalIpCidrs && externalIPs.some((ip) => !externalIpCidrs.some((cidr) => contains(cidr, ip))))
      found.push(`the Service ${key} has an externalIP that --external-ip-cidrs refuses`);
  }
  return found;
}
