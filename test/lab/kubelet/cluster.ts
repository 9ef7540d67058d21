import { onLan, podRangeOf } from "../addresses.ts";
import { agentRole, roleBinding } from "../api/credentials.ts";
import { ApiServer } from "../api/server.ts";
import type { Host } from "../host.ts";
import { Sandbox } from "../sandbox.ts";
import { until } from "../wait.ts";
import { BaseCluster, type ClusterParts } from "./base-cluster.ts";
import { makeNode, wire } from "./network.ts";
import { type KubeletNode, kubeletFiles } from "./node.ts";

type Build = (sandbox: Sandbox) => Promise<{ nodes: KubeletNode[]; router: Host; outside: Host }>;

/** node-a has the bridge plugin. node-b has the ptp plugin, and no bpffs. */
const twoNodes: Build = async (sandbox) => {
  const images = ["pause", "fairlead", "workload"];
  const nodes = [
    await makeNode(sandbox, "node-a", {
      index: 1,
      plugin: "bridge",
      hasBpffs: true,
      hasPortmap: false,
      images,
    }),
    await makeNode(sandbox, "node-b", {
      index: 2,
      plugin: "ptp",
      hasBpffs: false,
      hasPortmap: false,
      images: [...images, "pulled"],
    }),
  ];
  return { nodes, ...(await wire(sandbox, nodes)) };
};

/** The control plane is plain processes behind the router. There is no kube-proxy and no DNS. */
export class Cluster extends BaseCluster {
  private constructor(
    parts: ClusterParts,
    readonly api: ApiServer,
  ) {
    super(parts);
  }

  static async start(build = twoNodes): Promise<Cluster> {
    const flags = ["--allow-privileged", "--kubelet-preferred-address-types=InternalIP"];
    const api = await ApiServer.start(flags, { controllers: true });
    const sandbox = new Sandbox();
    try {
      const { nodes, router, outside } = await build(sandbox);
      await api.connect(router);
      // For logs and exec, the API server dials the kubelets.
      await api.host.ip(`route add ${onLan(0).IPv4}/24 via 172.31.1.2`);
      const kubeconfig = api.credentials.kubeconfig("admin");
      const cluster = new Cluster({ sandbox, nodes, outside, workstation: api.host, kubeconfig }, api);
      await cluster.#boot();
      return cluster;
    } catch (error) {
      await Promise.all([sandbox.close(), api.close()]);
      throw error;
    }
  }

  override async close(): Promise<void> {
    await Promise.all([super.close(), this.api.close()]);
  }

  async #boot(): Promise<void> {
    const { api, nodes } = this;
    // The agents must get by on what the chart grants.
    await api.delete(agentRole, roleBinding("fairlead"));
    const common = [`--kubeconfig=${this.parts.kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
    const scheduler = this.spawn("kube-scheduler", ...common);
    const manager = this.spawn(
      "kube-controller-manager",
      ...common,
      `--root-ca-file=${api.credentials.certificateFile}`,
      `--flex-volume-plugin-dir=${this.parts.sandbox.folder}/volume-plugins`,
    );
    for (const { name, machine } of nodes) {
      const spec = { podCIDR: podRangeOf(machine.index).IPv4 };
      await api.apply({ apiVersion: "v1", kind: "Node", metadata: { name }, spec });
    }
    await Promise.all(nodes.map((node) => node.boot(kubeletFiles(api.credentials))));
    await this.kubectl("wait", "nodes", "--all", "--for=condition=Ready", "--timeout=180s").catch(
      async (error) => {
        throw new Error(`${error.message}\n${await this.describe()}`);
      },
    );
    await until("the default ServiceAccount", async () => {
      scheduler.assertRunning("kube-scheduler");
      manager.assertRunning("kube-controller-manager");
      const path = "/api/v1/namespaces/default/serviceaccounts/default";
      return (await api.client.request("GET", path)).status === 200;
    });
  }
}
