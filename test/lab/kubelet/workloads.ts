import { fileURLToPath } from "node:url";
import type { Host } from "../host.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";
import type { BaseCluster } from "./base-cluster.ts";

export const WEB = { clusterIP: "10.96.1.1", nodePort: 30080 };
export const HOST_PORT = 18080;
export const REGISTRY_PORT = 30500;

export function deployment(app: string, node: string, container: object): object {
  const labels = { app, node };
  const containers = [
    {
      name: app,
      image: "localhost/workload:lab",
      command: ["node", "/lab/web.js"],
      env: [{ name: "NODE", value: node }],
      // Without it, a busy machine looks like lost traffic.
      resources: { requests: { cpu: "100m" } },
      ...container,
    },
  ];
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: { name: `${app}-${node}`, labels },
    spec: {
      selector: { matchLabels: labels },
      template: {
        metadata: { labels },
        spec: { enableServiceLinks: false, nodeSelector: { "kubernetes.io/hostname": node }, containers },
      },
    },
  };
}

export function service(app: string, port: object, spec: object = {}): object {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: app },
    spec: { type: "NodePort", selector: { app }, ports: [port], ...spec },
  };
}

const readyOn = (port: number) => ({ readinessProbe: { tcpSocket: { port }, periodSeconds: 1 } });

export function hostPortPod(app: string, node: string, hostPort: number): object {
  return deployment(app, node, { ports: [{ containerPort: 8080, hostPort }], ...readyOn(8080) });
}

/** On each node a web backend, a hostPort pod and a client. */
export const workloads: object = {
  apiVersion: "v1",
  kind: "List",
  items: [
    service("web", { port: 80, targetPort: 8080, nodePort: WEB.nodePort }, { clusterIP: WEB.clusterIP }),
    ...["node-a", "node-b"].flatMap((node) => [
      deployment("web", node, readyOn(8080)),
      hostPortPod("host-port", node, HOST_PORT),
      deployment("client", node, { command: ["sleep", "3600"] }),
    ]),
  ],
};

export const registry: readonly object[] = [
  service("registry", { port: 5000, nodePort: REGISTRY_PORT }),
  deployment("registry", "node-b", {
    command: ["/lab/docker-registry", "serve", "/lab/registry.yaml"],
    ...readyOn(5000),
  }),
];

/** A host of the lab, or the name of a Deployment whose pod is to ask. */
export type Client = Host | string;

export interface Report {
  /** How often each "node/pod" answered. */
  readonly answers: Record<string, number>;
  readonly failures: string[];
  /** False if it ran out of rounds or time. */
  readonly stopped: boolean;
}

export const CLIENTS = ["client-node-a", "client-node-b", "node-a", "node-b", "outside"];

export function clientNamed(cluster: BaseCluster, name: string): Client {
  return [...cluster.nodes, cluster.outside].find((host) => host.name === name) ?? name;
}

/** Starts a script of the folder `workload`. */
export function spawnScript(
  cluster: BaseCluster,
  client: Client,
  script: string,
  args: readonly string[],
): Process {
  return typeof client === "string"
    ? cluster.spawn("kubectl", "exec", "-i", `deploy/${client}`, "--", "node", `/lab/${script}`, ...args)
    : client.spawn([
        process.execPath,
        fileURLToPath(new URL(`workload/${script}`, import.meta.url)),
        ...args,
      ]);
}

function spawnRequests(
  cluster: BaseCluster,
  client: Client,
  rounds: number,
  urls: readonly string[],
): Process {
  return spawnScript(cluster, client, "requests.js", [String(rounds), ...urls]);
}

export async function ask(
  cluster: BaseCluster,
  client: Client,
  rounds: number,
  ...urls: string[]
): Promise<Report> {
  return JSON.parse(await spawnRequests(cluster, client, rounds, urls).output());
}

/** Resolves once requests are flowing, with the function that stops them. */
export async function keepAsking(
  cluster: BaseCluster,
  client: Client,
  urls: readonly string[],
): Promise<() => Promise<Report>> {
  const load = spawnRequests(cluster, client, 5000, urls);
  await until("the load", () => load.assertRunning("The load") ?? load.stderr.includes("started"), 60_000);
  return async () => JSON.parse(await load.output("stop\n"));
}
