/** The commands of docs/traffic.md, on a kubeadm cluster. */
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from "vitest";
import { chart } from "../lab/chart.ts";
import { KubeadmCluster } from "../lab/kubeadm/cluster.ts";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { service } from "../lab/kubelet/workloads.ts";
import { until } from "../lab/wait.ts";
import { leftBehind, plugin, pluginJson } from "./kubectl/plugin.ts";

let cluster: KubeadmCluster;

function pod(name: string, nodeName: string, app: string, container: object = {}): object {
  const containers = [
    {
      name: "main",
      image: "localhost/workload:lab",
      command: ["node", "/lab/web.js"],
      resources: { requests: { cpu: "20m" } },
      ...container,
    },
  ];
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, labels: { app } },
    spec: { nodeName, containers, terminationGracePeriodSeconds: 0 },
  };
}

const SLEEPS = { command: ["sleep", "3600"] };
/** Twenty connections a second, for at most ten minutes. */
const DIAL = `const timer = setInterval(() => {
  const socket = require("net").connect({ host: "10.96.2.1", port: 80, timeout: 1000 }, () => socket.end("GET / HTTP/1.0\\r\\n\\r\\n"));
  socket.on("error", () => {}).on("timeout", () => socket.destroy()).resume();
}, 50);
setTimeout(() => clearInterval(timer), 600000);`;
const toPods = (name: string, targetPort: string | number, spec: object = {}) =>
  service(name, { port: 80, targetPort }, { type: "ClusterIP", ...spec });
const addressOf = (name: string) => cluster.kubectl("get", `pod/${name}`, "-o=jsonpath={.status.podIP}");

describe("a kubeadm cluster", { tags: ["long"] }, () => {
  beforeAll(async () => {
    cluster = await KubeadmCluster.start();
    await cluster.apply(
      toPods("shop", 8080, { clusterIP: "10.96.2.1" }),
      ...[1, 2, 3, 4].map((i) => pod(`shop-${i}`, "node-a", "shop")),
      pod("shop-5", "node-a", "shop", SLEEPS),
      pod("client", "node-b", "client", { command: ["node", "-e", DIAL] }),
    );
    await cluster.helm(
      "install",
      "fairlead",
      chart,
      "--set=image.tag=lab",
      KEEP_CONNTRACK_SIZE,
      "--wait",
      "--timeout=180s",
    );
    await cluster.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=120s");
    // No NetworkPolicy controller is at hand. This is the rule that one would write on the pod's node.
    await cluster.nodeA.run("iptables", "-I", "FORWARD", "-d", await addressOf("shop-4"), "-j", "DROP");
  }, 600_000);
  afterAll(() => cluster?.close());
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await cluster.describe())));

  it("top finds the Service, the pod that refuses and the pod that is cut off", async () => {
    const [services, pods] = await Promise.all(
      [[], ["default/shop"]].map((name) => plugin(cluster, "top", ...name, "--for=10").output()),
    );
    console.info(`${services}${pods}`);
    expect(services?.split("\n")[1]).toMatch(/^default\/shop .* \d\d?% refused, \d\d?% timeout$/);
    const [, whole, ...rows] = pods?.trim().split("\n") ?? [];
    expect(whole).toMatch(/^all of default\/shop /);
    expect(rows.slice(0, 2).sort()).toEqual([
      expect.stringMatching(/^default\/shop-4 +node-a .* 100% timeout$/),
      expect.stringMatching(/^default\/shop-5 +node-a .* 100% refused$/),
    ]);
    expect(rows.slice(2)).toEqual(Array(3).fill(expect.stringMatching(/^default\/shop-[123] .* ms .*B$/)));
  });

  it("monitor names both pods and the outcome, from every node", async () => {
    const [failed, one] = [
      plugin(cluster, "monitor", "--service=shop", "--failed"),
      plugin(cluster, "monitor", "--pod=shop-1", "--output=json"),
    ];
    onTestFinished(async () => void (await Promise.all([failed.stop(), one.stop()])));
    await until(
      "the outcomes",
      () => /timeout/.test(failed.stdout) && /refused/.test(failed.stdout) && one.stdout.includes("\n"),
      60_000,
    );
    for (const line of failed.stdout.split("\n").slice(0, -1))
      expect(line).toMatch(
        / node-b +connect +default\/shop +tcp +default\/client +-> +10.96.2.1:80 +-> default\/shop-(4 +timeout|5 +refused)$/,
      );
    expect(JSON.parse(one.stdout.split("\n")[0] ?? "")).toMatchObject({
      node: "node-b",
      clientPod: "default/client",
      backendPod: "default/shop-1",
      outcome: "connected",
    });
    expect([failed.stderr, one.stderr]).toEqual(Array(2).fill("Listening. Stop with Ctrl-C.\n"));
  });

  it("explain finds both from the client's pod", async () => {
    const text = await plugin(cluster, "explain", "default/shop", "--from=pod/client", "--probe").output();
    console.info(text);
    expect(text.match(/default\/shop-\d/g)?.sort()).toEqual(["default/shop-4", "default/shop-5"]);
    expect(text).toMatch(/shop-4 .* (reaches node-a, and stops before the backend's pod|stops at node-a)/);
    expect(text).toMatch(/shop-5 .* nothing listens/);
    expect(await leftBehind(cluster)).toEqual([]);
  });

  it("explain tells why a Service has no endpoint", async () => {
    await cluster.apply(
      toPods("typo", 8080, { selector: { app: "shpo" } }),
      toPods("named", "http", { selector: { app: "shop" } }),
      toPods("unready", 8080),
      pod("unready-1", "node-a", "unready", { ...SLEEPS, readinessProbe: { tcpSocket: { port: 1 } } }),
    );
    const causeOf = async (name: string) =>
      (await pluginJson(cluster, "explain", name).catch(() => []))[0]?.answers[0].cause;
    const soon = { timeout: 60_000, interval: 1000 };
    await expect
      .poll(() => causeOf("typo"), soon)
      .toBe("The selector of default/typo, app=shpo, matches no pod.");
    await expect
      .poll(() => causeOf("named"), soon)
      .toMatch(/^No pod of default\/named has a port named http/);
    await expect
      .poll(() => causeOf("unready"), soon)
      .toMatch(/^No pod of default\/unready is ready: unready-1/);
  });

  // kube-proxy still runs, and has the usual port.
  it("serves the metrics with the Helm value", async () => {
    await cluster.helm(
      "upgrade",
      "fairlead",
      chart,
      "--reuse-values",
      "--set=serviceMetrics=true,metricsPort=10299",
      "--wait",
      "--timeout=180s",
    );
    await expect
      .poll(async () => (await cluster.nodeB.fetch("http://127.0.0.1:10299/metrics")).body, {
        timeout: 120_000,
        interval: 1000,
      })
      .toMatch(/^fairlead_service_failures_total\{.*service="shop".*reason="refused"\} [1-9]/m);
  });
});
