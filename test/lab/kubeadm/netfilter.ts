/** Whose rules a node has. */
import type { KubeletNode } from "../kubelet/node.ts";

/** The kubelet's chains. Each other one that begins with KUBE- is kube-proxy's. */
const KUBELET = /\bKUBE-(FIREWALL|KUBELET-CANARY|IPTABLES-HINT)\b/;

async function iptablesLines(node: KubeletNode): Promise<string[]> {
  const saved = await node.sh("iptables-save; ip6tables-save");
  return saved.replace(/ \[\d+:\d+\]$/gm, "").split("\n");
}

/** Its iptables chains and rules, and its nftables tables. */
export async function kubeProxyRules(node: KubeletNode): Promise<string[]> {
  const lines = (await iptablesLines(node)).filter((line) => line.includes("KUBE-") && !KUBELET.test(line));
  return [...lines, ...((await node.run("nft", "list", "tables")).match(/.* kube-proxy$/gm) ?? [])];
}

export async function othersRules(node: KubeletNode): Promise<Record<"kubelet" | "portmap" | "cni", string>> {
  const lines = await iptablesLines(node);
  return {
    kubelet: lines.filter((line) => KUBELET.test(line)).join("\n"),
    portmap: lines.filter((line) => line.includes("CNI-")).join("\n"),
    cni: await node.run("nft", "list", "table", "ip", "cni"),
  };
}

/** The ids of conntrack's entries for open TCP connections to that port that had DNAT. */
export async function translatedConnections(node: KubeletNode, port: number): Promise<string[]> {
  const filter = ["--proto=tcp", "--state=ESTABLISHED", `--dport=${port}`, "--dst-nat"];
  return (await node.run("conntrack", "--dump", ...filter, "--output=id")).match(/\bid=\d+/g) ?? [];
}
