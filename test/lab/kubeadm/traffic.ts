import type { BaseCluster } from "../kubelet/base-cluster.ts";
import { CLUSTER_DNS } from "../kubelet/node.ts";
import { CLIENTS, clientNamed, HOST_PORT, service, spawnScript, WEB } from "../kubelet/workloads.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";

export const STEADY = { clusterIP: "10.96.1.2", nodePort: 30081 };
export const HEALTH_CHECK_PORT = 30999;

/** Beside `workloads`. The hostPort pods are never replaced, so connections to them can stay open. */
export const services: readonly object[] = [
  service(
    "steady",
    { port: 80, targetPort: 8080, nodePort: STEADY.nodePort },
    { clusterIP: STEADY.clusterIP, selector: { app: "host-port" } },
  ),
  service(
    "local",
    { port: 80, targetPort: 8080 },
    {
      type: "LoadBalancer",
      selector: { app: "host-port" },
      externalTrafficPolicy: "Local",
      healthCheckNodePort: HEALTH_CHECK_PORT,
    },
  ),
];

export interface Failure {
  readonly client: string;
  readonly url: string;
  /** When the question that got no answer was sent, as `Date.now` gives it. */
  readonly askedAt: number;
  readonly error: string;
}

export interface TrafficReport {
  readonly client: string;
  /** How often each "node/pod" answered a new connection. */
  readonly answers: Record<string, number>;
  readonly lookups: number;
  readonly heldAnswers: number;
  /** Of new connections and lookups. */
  readonly failures: Failure[];
  /** Of connections that were held open. */
  readonly broken: Failure[];
}

function frontends(cluster: BaseCluster, client: string, { clusterIP, nodePort }: typeof WEB): string[] {
  const onNodes = cluster.nodes.flatMap(({ addresses }) =>
    [nodePort, HOST_PORT].map((port) => `http://${addresses.IPv4}:${port}`),
  );
  return client === "outside" ? onNodes : [...onNodes, `http://${clusterIP}`];
}

/** New connections and DNS lookups from a pod on each node, from each node and from outside, until the lab ends. */
export class Traffic {
  readonly #loads: ReadonlyMap<string, Process>;

  constructor(private readonly cluster: BaseCluster) {
    const start = (client: string) => {
      const lookups = client === "outside" ? [] : [`dns://${CLUSTER_DNS}/web.default.svc.cluster.local`];
      const urls = [...frontends(cluster, client, WEB), ...lookups];
      return spawnScript(cluster, clientNamed(cluster, client), "traffic.js", urls);
    };
    this.#loads = new Map(CLIENTS.map((client) => [client, start(client)]));
  }

  /** Each client opens one more connection to each frontend, through whatever serves it now. */
  holdConnections(): void {
    for (const [client, load] of this.#loads)
      load.child.stdin?.write(`hold ${frontends(this.cluster, client, STEADY).join(" ")}\n`);
  }

  /** What each client has seen since the last call. */
  report(): Promise<TrafficReport[]> {
    const ask = async ([client, load]: [string, Process]): Promise<TrafficReport> => {
      load.stdout = "";
      load.child.stdin?.write("report\n");
      await until(
        `${client}'s report`,
        () => load.assertRunning(client) ?? load.stdout.endsWith("\n"),
        60_000,
      );
      const report: TrafficReport = JSON.parse(load.stdout);
      const named = (failures: Failure[]) => failures.map((failure) => ({ ...failure, client }));
      return { ...report, client, failures: named(report.failures), broken: named(report.broken) };
    };
    return Promise.all([...this.#loads].map(ask));
  }
}
