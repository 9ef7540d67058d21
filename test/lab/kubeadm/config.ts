/** The files that kubeadm reads on each node. */
import { nodeAddress, onLan, podRange, serviceRange } from "../addresses.ts";
import { API_PORT } from "../api/credentials.ts";
import { INSIDE, type KubeletNode, kubeletConfig } from "../kubelet/node.ts";

const apiVersion = "kubeadm.k8s.io/v1beta4";
const controlPlane = nodeAddress(1).IPv4;

const flags = (values: Record<string, string>) =>
  Object.entries(values).map(([name, value]) => ({ name, value }));
const documents = (...objects: object[]) =>
  objects.map((object) => `---\n${JSON.stringify(object)}\n`).join("");

function common(node: KubeletNode): object {
  return {
    apiVersion,
    // They judge the machine: its swap, its cores and its init system.
    skipPhases: ["preflight"],
    nodeRegistration: {
      criSocket: "unix:///run/containerd/containerd.sock",
      kubeletExtraArgs: flags({ "node-ip": node.addresses.IPv4 }),
      taints: [],
    },
  };
}

/** Nothing answers at the router. With no server at all, CoreDNS would forward to itself. */
const resolver = { "resolv.conf": `nameserver ${onLan(1).IPv4}\n` };

/** Debian's etcd 3.4 has neither /livez nor /readyz. */
function etcdPatch(): object {
  const probe = { httpGet: { path: "/health" } };
  return {
    spec: {
      containers: [{ name: "etcd", startupProbe: probe, livenessProbe: probe, readinessProbe: probe }],
    },
  };
}

export function initFiles(
  node: KubeletNode,
  version: string,
  token: string,
  kubeProxy: object,
): Record<string, string> {
  // On a busy machine they would lose the lease, and exit.
  const noElection = { "leader-elect": "false" };
  return {
    ...resolver,
    "etcd.json": JSON.stringify(etcdPatch()),
    "kubeadm.yaml": documents(
      {
        kind: "InitConfiguration",
        ...common(node),
        bootstrapTokens: [{ token }],
        localAPIEndpoint: { advertiseAddress: controlPlane },
        patches: { directory: INSIDE },
      },
      {
        apiVersion,
        kind: "ClusterConfiguration",
        kubernetesVersion: version,
        imageRepository: "localhost",
        networking: { podSubnet: podRange.IPv4, serviceSubnet: serviceRange.IPv4 },
        // kubeadm chooses etcd's flags by this.
        etcd: { local: { imageTag: "3.4.23-0" } },
        // The lab's address plan gives each node its pods' range.
        controllerManager: { extraArgs: flags({ ...noElection, "allocate-node-cidrs": "false" }) },
        scheduler: { extraArgs: flags(noElection) },
      },
      { ...kubeletConfig, resolvConf: `${INSIDE}/resolv.conf`, makeIPTablesUtilChains: true },
      {
        apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
        kind: "KubeProxyConfiguration",
        // The size of conntrack's table belongs to the whole machine.
        conntrack: { maxPerCore: 0 },
        oomScoreAdj: 0,
        ...kubeProxy,
      },
    ),
  };
}

export function joinFiles(node: KubeletNode, token: string): Record<string, string> {
  const bootstrapToken = {
    token,
    apiServerEndpoint: `${controlPlane}:${API_PORT}`,
    unsafeSkipCAVerification: true,
  };
  return {
    ...resolver,
    "kubeadm.yaml": documents({ kind: "JoinConfiguration", ...common(node), discovery: { bootstrapToken } }),
  };
}
