import type { V1DaemonSet, V1Node, V1Pod } from "@kubernetes/client-node";
import { Fault, messageOf } from "../fault.ts";
import { firstFew, shown } from "../model/text.ts";
import { type ConnectionFlags, Kubectl } from "./kubectl.ts";

export interface ClusterFlags extends ConnectionFlags {
  readonly namespace?: string;
  readonly node?: readonly string[];
  readonly output: "table" | "json";
  readonly timeout: number;
  readonly parallel: number;
}

export interface ClusterNode {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly isLinux: boolean;
  readonly address: string | undefined;
  /** Why there is no use in asking it. */
  readonly unreachable: string | undefined;
  /** The chart's pod there. */
  readonly pod: V1Pod | undefined;
}

export interface Cluster {
  readonly kubectl: Kubectl;
  /** The chart's, or before an install the one for privileged pods. */
  readonly namespace: string;
  readonly daemonSets: readonly V1DaemonSet[];
  readonly pods: readonly V1Pod[];
  readonly allNodes: readonly ClusterNode[];
  /** The nodes that --node names, or else all. */
  readonly nodes: readonly ClusterNode[];
}

const CHART = "app.kubernetes.io/name=fairlead";
const AGENTS = `${CHART},app.kubernetes.io/component in (agent,hand-back)`;

async function list<T>(kubectl: Kubectl, ...args: string[]): Promise<T[]> {
  return (await kubectl.json<{ items: T[] }>(["get", ...args])).items;
}

async function findDaemonSets(kubectl: Kubectl, namespace: string | undefined): Promise<V1DaemonSet[]> {
  const scope = namespace === undefined ? "--all-namespaces" : `--namespace=${namespace}`;
  const found = await list<V1DaemonSet>(kubectl, "daemonsets", scope, `--selector=${CHART}`).catch(
    (error) => {
      if (namespace !== undefined || !/forbidden/i.test(messageOf(error))) throw error;
      throw new Fault(`${messageOf(error)}. Name the chart's namespace with -n.`);
    },
  );
  const namespaces = [...new Set(found.map(({ metadata }) => metadata?.namespace ?? ""))];
  if (namespaces.length > 1)
    throw new Fault(`Fairlead's DaemonSets are in ${firstFew(namespaces)}. Name one namespace with -n.`);
  return found;
}

const isLinux = ({ status }: V1Node): boolean => (status?.nodeInfo?.operatingSystem || "linux") === "linux";

/** A node that is merely not ready, as before its CNI is installed, still runs hostNetwork pods. */
function whyUnreachable(node: V1Node): string | undefined {
  if (!isLinux(node))
    return `The node runs ${node.status?.nodeInfo?.operatingSystem}, and Fairlead needs Linux.`;
  const ready = node.status?.conditions?.find(({ type }) => type === "Ready")?.status ?? "Unknown";
  return ready === "Unknown"
    ? "The node's kubelet does not report to the API server. Check the node."
    : undefined;
}

export function isRunning({ spec, status }: V1Pod): boolean {
  const first = status?.containerStatuses?.find(({ name }) => name === spec?.containers[0]?.name);
  return first?.state?.running !== undefined;
}

/** A node has two pods while one takes the other's place. The one that runs wins, and then the one that stays. */
function podsByNode(pods: readonly V1Pod[]): Map<string | undefined, V1Pod> {
  const rank = (pod: V1Pod): number => 2 * Number(isRunning(pod)) + Number(!pod.metadata?.deletionTimestamp);
  return new Map(pods.toSorted((a, b) => rank(a) - rank(b)).map((pod) => [pod.spec?.nodeName, pod]));
}

export async function readCluster(flags: ClusterFlags): Promise<Cluster> {
  const kubectl = new Kubectl(flags);
  // The first call runs alone, since it may have to fetch credentials.
  const daemonSets = await findDaemonSets(kubectl, flags.namespace);
  const namespace = flags.namespace ?? daemonSets[0]?.metadata?.namespace ?? "kube-system";
  const [all, pods] = await Promise.all([
    list<V1Node>(kubectl, "nodes"),
    list<V1Pod>(kubectl, "pods", `--namespace=${namespace}`, `--selector=${AGENTS}`),
  ]);
  const byNode = podsByNode(pods);
  const nodes = all.map((node): ClusterNode => {
    const name = node.metadata?.name ?? "";
    return {
      name,
      labels: node.metadata?.labels ?? {},
      isLinux: isLinux(node),
      address: node.status?.addresses?.find(({ type }) => type === "InternalIP")?.address,
      unreachable: whyUnreachable(node),
      pod: byNode.get(name),
    };
  });
  const unknown = flags.node?.find((wanted) => !nodes.some(({ name }) => name === wanted));
  if (unknown !== undefined)
    throw new Fault(`There is no node ${shown(unknown)}. See \`kubectl get nodes\`.`);
  return {
    kubectl,
    namespace,
    daemonSets,
    pods,
    allNodes: nodes,
    nodes: nodes.filter(({ name }) => flags.node?.includes(name) ?? true),
  };
}

export function onlyNode({ nodes }: Cluster): ClusterNode {
  const [node, ...others] = nodes;
  if (!node || others.length > 0) throw new Fault("This command works on one node. Give --node once.");
  return node;
}
