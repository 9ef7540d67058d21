import { fileURLToPath } from "node:url";
import type { Host } from "../host.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";
import type { Cluster } from "./cluster.ts";

export const WEB = { clusterIP: "10.96.1.1", nodePort: 30080 };
export const HOST_PORT = 18080;
export const REGISTRY_PORT = 30500;

function deployment(app: string, node: string, container: object): object {
  const labels = { app, node };
  const containers = [
    {
      name: app,
      image: "localhost/workload:lab",
      command: ["node", "/lab/web.js"],
      env: [{ name: "NODE", value: node }],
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

function service(app: string, port: object, spec: object = {}): object {
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: app },
    spec: { type: "NodePort", selector: { app }, ports: [port], ...spec },
  };
}

const readyOn = (port: number) => ({ readinessProbe: { tcpSocket: { port }, periodSeconds: 1 } });

/** On each node a web backend, a hostPort pod and a client. On node-b, an image registry. */
export const workloads: object = {
  apiVersion: "v1",
  kind: "List",
  items: [
    service("web", { port: 80, targetPort: 8080, nodePort: WEB.nodePort }, { clusterIP: WEB.clusterIP }),
    service("registry", { port: 5000, nodePort: REGISTRY_PORT }),
    deployment("registry", "node-b", {
      command: ["/lab/docker-registry", "serve", "/lab/registry.yaml"],
      ...readyOn(5000),
    }),
    ...["node-a", "node-b"].flatMap((node) => [
      deployment("web", node, readyOn(8080)),
      deployment("host-port", node, {
        ports: [{ containerPort: 8080, hostPort: HOST_PORT }],
        ...readyOn(8080),
      }),
      deployment("client", node, { command: ["sleep", "3600"] }),
    ]),
  ],
};

/** A host of the lab, or the name of a Deployment whose pod is to ask. */
export type Client = Host | string;

export interface Report {
  /** How often each "node/pod" answered. */
  readonly answers: Record<string, number>;
  readonly failures: string[];
  /** False if it ran out of rounds or time. */
  readonly stopped: boolean;
}

function spawnRequests(cluster: Cluster, client: Client, rounds: number, urls: readonly string[]): Process {
  const args = [String(rounds), ...urls];
  const script = fileURLToPath(new URL("workload/requests.js", import.meta.url));
  return typeof client === "string"
    ? cluster.spawn("kubectl", "exec", "-i", `deploy/${client}`, "--", "node", "/lab/requests.js", ...args)
    : client.spawn([process.execPath, script, ...args]);
}

export async function ask(
  cluster: Cluster,
  client: Client,
  rounds: number,
  ...urls: string[]
): Promise<Report> {
  return JSON.parse(await spawnRequests(cluster, client, rounds, urls).output());
}

/** Resolves once requests are flowing, with the function that stops them. */
export async function keepAsking(
  cluster: Cluster,
  client: Client,
  urls: readonly string[],
): Promise<() => Promise<Report>> {
  const load = spawnRequests(cluster, client, 5000, urls);
  await until("the load", () => load.assertRunning("The load") ?? load.stderr.includes("started"), 60_000);
  return async () => JSON.parse(await load.output("stop\n"));
}
