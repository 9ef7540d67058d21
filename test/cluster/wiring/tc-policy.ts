import { join } from "node:path";
import { tcObject } from "../../kernel/sharing/support.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Pod } from "../../lab/network/node.ts";

/** Puts policy.bpf.c on a pod's veth, at the first priority, as AWS's agent does with its own. */
export async function addPolicy(lab: Lab, { node, veth }: Pod): Promise<void> {
  const pins = join(node.bpffs, `policy-${veth}`);
  await node.sh(`
    bpftool prog loadall ${await tcObject(lab, new URL("policy.bpf.c", import.meta.url))} ${pins}
    tc qdisc show dev ${veth} | grep -q clsact || tc qdisc add dev ${veth} clsact
    tc filter add dev ${veth} ingress priority 1 handle 1 bpf direct-action object-pinned ${pins}/policy_from_pod
    tc filter add dev ${veth} egress priority 1 handle 1 bpf direct-action object-pinned ${pins}/policy_to_pod`);
}
