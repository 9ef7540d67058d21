import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import type { BaseCluster } from "../kubelet/base-cluster.ts";
import { CLUSTER_DNS } from "../kubelet/node.ts";
import { ask, CLIENTS, clientNamed, HOST_PORT, service, spawnScript, WEB } from "../kubelet/workloads.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";
import { kubeProxyRules } from "./netfilter.ts";
import { untilSeen } from "./pods.ts";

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

/** Rules or maps that nothing updates would lead to the old pods. */
export async function replaceBackends(cluster: BaseCluster): Promise<void> {
  const web = async () =>
    (await cluster.kubectl("get", "pods", "--selector=app=web", "-o=name")).trim().split("\n");
  const old = await web();
  await cluster.kubectl("rollout", "restart", "deployment", "--selector=app=web");
  await cluster.kubectl("wait", "--for=delete", "--timeout=90s", ...old);
  const fresh = await web();
  for (const node of cluster.nodes) {
    // One backend of two gets all 30 requests once in 500 million runs.
    const { answers } = await ask(cluster, node, 30, `http://${WEB.clusterIP}`);
    expect(
      Object.keys(answers)
        .map((answer) => answer.replace(/.*\//, "pod/"))
        .sort(),
    ).toEqual(fresh.sort());
  }
}

const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

/** New connections and DNS lookups from a pod on each node, from each node and from outside, until the lab ends. */
export class Traffic {
  readonly totals = { connections: 0, lookups: 0, heldAnswers: 0, failed: 0, broken: 0 };
  readonly #loads: ReadonlyMap<string, Process>;

  /** Waits until kube-proxy serves `workloads` and `services`. */
  static async start(cluster: BaseCluster): Promise<Traffic> {
    await cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=120s");
    for (const node of cluster.nodes) {
      await untilSeen(`kube-proxy's rules for six backends on ${node.name}`, async () => {
        const rules = await kubeProxyRules(node);
        return rules.filter((rule) => /DNAT .*:8080$/.test(rule)).length === 6;
      });
    }
    const traffic = new Traffic(cluster);
    await traffic.holdConnections();
    return traffic;
  }

  private constructor(private readonly cluster: BaseCluster) {
    const start = (client: string) => {
      const lookups = client === "outside" ? [] : [`dns://${CLUSTER_DNS}/web.default.svc.cluster.local`];
      const urls = [...frontends(cluster, client, WEB), ...lookups];
      return spawnScript(cluster, clientNamed(cluster, client), "traffic.js", urls);
    };
    this.#loads = new Map(CLIENTS.map((client) => [client, start(client)]));
  }

  /** Each client opens one more connection to each frontend, through whatever serves it now. */
  async holdConnections(): Promise<void> {
    for (const [client, load] of this.#loads)
      load.child.stdin?.write(`hold ${frontends(this.cluster, client, STEADY).join(" ")}\n`);
    await sleep(1000);
  }

  /** Fails the test for whatever has failed since the last call. */
  async judge(): Promise<void> {
    await sleep(2000);
    const [reports, { totals }] = [await this.#report(), this];
    const failures = reports.flatMap((report) => report.failures);
    const broken = reports.flatMap((report) => report.broken);
    totals.connections += sum(reports.flatMap(({ answers }) => Object.values(answers)));
    totals.lookups += sum(reports.map(({ lookups }) => lookups));
    totals.heldAnswers += sum(reports.map(({ heldAnswers }) => heldAnswers));
    totals.failed += failures.length;
    totals.broken += broken.length;
    expect.soft(failures, "new connections and lookups that failed").toEqual([]);
    expect.soft(broken, "open connections that failed").toEqual([]);
    for (const { client, answers, lookups, heldAnswers } of reports) {
      expect(answers, client).not.toEqual({});
      expect(heldAnswers, client).toBeGreaterThan(0);
      if (client !== "outside") expect(lookups, client).toBeGreaterThan(0);
    }
  }

  /** What each client has seen since the last call. */
  #report(): Promise<TrafficReport[]> {
    const reportOf = async ([client, load]: [string, Process]): Promise<TrafficReport> => {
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
    return Promise.all([...this.#loads].map(reportOf));
  }
}
