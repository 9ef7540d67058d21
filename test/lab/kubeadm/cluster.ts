import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { podRangeOf } from "../addresses.ts";
import { BaseCluster } from "../kubelet/base-cluster.ts";
import { makeNode, wire } from "../kubelet/network.ts";
import { INSIDE, type KubeletNode } from "../kubelet/node.ts";
import { Sandbox } from "../sandbox.ts";
import { initFiles, joinFiles } from "./config.ts";
import { untilSeen } from "./pods.ts";

const CONFIG = `--config=${INSIDE}/kubeadm.yaml`;
const LABEL = "fairlead/kube-proxy";
const SYSTEM = "--namespace=kube-system";

/**
 * Made by kubeadm init on node-a and kubeadm join on node-b, with kube-proxy, CoreDNS and portmap.
 * The administrator works from outside.
 */
export class KubeadmCluster extends BaseCluster {
  /** Takes more fields for kube-proxy's configuration. */
  static async start(kubeProxy: object = {}): Promise<KubeadmCluster> {
    const sandbox = new Sandbox();
    try {
      const common = { hasPortmap: true, images: ["pause", "kubernetes", "fairlead", "release", "workload"] };
      const nodes = [
        await makeNode(sandbox, "node-a", { ...common, index: 1, plugin: "ptp", hasBpffs: false }),
        await makeNode(sandbox, "node-b", { ...common, index: 2, plugin: "bridge", hasBpffs: true }),
      ];
      const { outside } = await wire(sandbox, nodes);
      const kubeconfig = join(sandbox.folder, "admin.conf");
      const cluster = new KubeadmCluster({ sandbox, nodes, outside, workstation: outside, kubeconfig });
      await cluster.#create(kubeProxy).catch(async (error) => {
        throw new Error(`${error.message}\n${await cluster.describe()}`);
      });
      return cluster;
    } catch (error) {
      await sandbox.close();
      throw error;
    }
  }

  /** Labels the other nodes as docs/install.md does, and waits until kube-proxy's pods have followed. */
  async runKubeProxyOn(...nodes: KubeletNode[]): Promise<void> {
    const names = nodes.map(({ name }) => name);
    const matchExpressions = [{ key: LABEL, operator: "NotIn", values: ["off"] }];
    const nodeAffinity = {
      requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchExpressions }] },
    };
    await this.#patch("daemonset/kube-proxy", {
      spec: { template: { spec: { affinity: { nodeAffinity } } } },
    });
    for (const { name } of this.nodes)
      await this.kubectl(
        "label",
        "node",
        name,
        "--overwrite",
        names.includes(name) ? `${LABEL}-` : `${LABEL}=off`,
      );
    const placed = async () => {
      const path = "-o=jsonpath={.items[*].spec.nodeName}";
      const found = await this.kubectl("get", "pods", SYSTEM, "--selector=k8s-app=kube-proxy", path);
      return found.split(" ").sort().join() === names.sort().join();
    };
    await untilSeen(`kube-proxy to run on [${names}] only`, placed);
    await this.kubectl("rollout", "status", SYSTEM, "daemonset/kube-proxy", "--timeout=120s");
  }

  /** Counts for the pods that start afterwards. */
  setKubeProxyMode(mode: "iptables" | "nftables"): Promise<void> {
    return this.#editConfigMap("kube-proxy", "config.conf", (text) =>
      text.replace(/^mode: .*/m, `mode: ${mode}`),
    );
  }

  async #create(kubeProxy: object): Promise<void> {
    const { nodeA, nodeB, nodes } = this;
    const version = (await nodeA.run("kubeadm", "version", "--output=short")).trim();
    const token = `${randomBytes(3).toString("hex")}.${randomBytes(8).toString("hex")}`;
    await Promise.all([
      nodeA.boot(initFiles(nodeA, version, token, kubeProxy)),
      nodeB.boot(joinFiles(nodeB, token)),
    ]);
    const images = (await nodeA.login("kubeadm", "config", "images", "list", CONFIG)).trim().split("\n");
    for (const node of nodes) await node.ctr("images", "tag", "localhost/kubernetes:lab", ...images);

    await nodeA.login("kubeadm", "init", CONFIG);
    writeFileSync(this.parts.kubeconfig, await nodeA.login("cat", "/etc/kubernetes/admin.conf"));
    // CoreDNS 1.8 does not know the cache's `disable`.
    await this.#editConfigMap("coredns", "Corefile", (text) => text.replace(/^ *disable .*\n/gm, ""));
    await nodeB.login("kubeadm", "join", CONFIG);
    for (const { name, machine } of nodes)
      await this.#patch(`node/${name}`, { spec: { podCIDR: podRangeOf(machine.index).IPv4 } });
    await this.kubectl("wait", "nodes", "--all", "--for=condition=Ready", "--timeout=120s");
    await this.kubectl("rollout", "status", SYSTEM, "daemonset/kube-proxy", "--timeout=120s");
    await this.#spreadDns();
  }

  /** The new pods also read the new Corefile. */
  async #spreadDns(): Promise<void> {
    const spread = {
      maxSkew: 1,
      topologyKey: "kubernetes.io/hostname",
      whenUnsatisfiable: "DoNotSchedule",
      labelSelector: { matchLabels: { "k8s-app": "kube-dns" } },
      matchLabelKeys: ["pod-template-hash"],
    };
    await this.#patch("deployment/coredns", {
      spec: { template: { spec: { topologySpreadConstraints: [spread] } } },
    });
    await this.kubectl("rollout", "status", SYSTEM, "deployment/coredns", "--timeout=120s");
  }

  async #editConfigMap(name: string, key: string, edit: (text: string) => string): Promise<void> {
    const { data } = JSON.parse(await this.kubectl("get", SYSTEM, `configmap/${name}`, "-o=json"));
    await this.#patch(`configmap/${name}`, { data: { [key]: edit(data[key]) } });
  }

  async #patch(object: string, patch: object): Promise<void> {
    await this.kubectl("patch", SYSTEM, object, "--type=merge", `--patch=${JSON.stringify(patch)}`);
  }
}
