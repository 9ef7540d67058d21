/**
 * `kubectl fairlead migrate`, and what operators do with Helm, on a kubeadm cluster. The tests are one cluster's life, in
 * order. The traffic never stops, and is judged after each of them.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { chart } from "../lab/chart.ts";
import { KubeadmCluster } from "../lab/kubeadm/cluster.ts";
import { kubeProxyRules } from "../lab/kubeadm/netfilter.ts";
import { podsOn, untilSeen } from "../lab/kubeadm/pods.ts";
import { replaceBackends, services, Traffic } from "../lab/kubeadm/traffic.ts";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { objectsOf } from "../lab/kubelet/kernel-state.ts";
import type { KubeletNode } from "../lab/kubelet/node.ts";
import { service, WEB, workloads } from "../lab/kubelet/workloads.ts";
import { doctor, leftBehind, plugin, pluginJson, statusOf } from "./kubectl/plugin.ts";
import { expectEveryCheckToRun } from "./kubectl/with-agents.ts";

const SYSTEM = "--namespace=kube-system";
const VALUES = ["--set=image.tag=lab", KEEP_CONNTRACK_SIZE];
const WAIT = ["--wait", "--timeout=120s"];
/** An address of node-b on which kube-proxy serves no NodePort. */
const CLOSED = "172.16.0.12";

let cluster: KubeadmCluster;
let traffic: Traffic;
let nodeA: KubeletNode;
let nodeB: KubeletNode;

const upgrade = (...args: string[]) => cluster.helm("upgrade", "fairlead", chart, "--reuse-values", ...args);
const rollout = () => cluster.kubectl("rollout", "status", SYSTEM, "daemonset/fairlead", "--timeout=120s");
const migrate = (...flags: string[]) => plugin(cluster, "migrate", ...flags);
const read = (object: string, path: string) =>
  cluster.kubectl("get", SYSTEM, object, `-o=jsonpath={${path}}`);
const revision = async () => String(JSON.parse(await cluster.helm("status", "fairlead", "-o=json")).version);
const answersOnClosed = async () => (await nodeB.fetch(`http://${CLOSED}:${WEB.nodePort}`)).status === 200;
const inAgent = async (node: KubeletNode) =>
  (await pluginJson(cluster, "status", `--node=${node.name}`))[0].status;

async function withKubeProxy(): Promise<string[]> {
  const path = "-o=jsonpath={.items[*].spec.nodeName}";
  const names = await cluster.kubectl("get", "pods", SYSTEM, "--selector=k8s-app=kube-proxy", path);
  return [...new Set(names.split(" ").filter(Boolean))].sort();
}

async function expectAllMoved(): Promise<void> {
  expect(await migrate().output()).toBe("Fairlead serves node-a, node-b.\n");
  expect(await withKubeProxy()).toEqual([]);
  for (const node of cluster.nodes) expect(await kubeProxyRules(node)).toEqual([]);
  expect(await leftBehind(cluster)).toEqual([]);
  await traffic.holdConnections();
}

async function expectClean(): Promise<void> {
  for (const node of cluster.nodes) expect(await objectsOf(node)).toEqual({ map: [], prog: [], link: [] });
}

describe("a kubeadm cluster under steady traffic", { tags: ["long"] }, () => {
  beforeAll(async () => {
    cluster = await KubeadmCluster.start({ nodePortAddresses: ["192.168.10.0/24"] });
    ({ nodeA, nodeB } = cluster);
    await nodeB.ip(`address add ${CLOSED}/32 dev eth0`);
    // node-a has no bpffs, and no mount there reaches the node by propagation.
    await nodeA.login("mount", "--make-private", "/sys");
    await cluster.apply(workloads, ...services);
    traffic = await Traffic.start(cluster);
  }, 600_000);
  afterAll(() => cluster?.close());
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await cluster.describe())));
  afterEach(() => traffic.judge());

  describe("with helm template", () => {
    const sync = async (verb: string) => {
      const server = `--set=apiServer.host=${nodeA.addresses.IPv4}`;
      const rendered = await cluster.helm("template", "fairlead", chart, ...VALUES, server);
      await cluster.spawn("kubectl", verb, "--filename=-", "--cascade=foreground").output(rendered);
    };

    it("gets one random key, which a second sync keeps, and no test pod", async () => {
      await sync("apply");
      await rollout();
      const key = await read("secret/fairlead-cluster-key", ".data.keys");
      expect(Buffer.from(atob(key), "base64")).toHaveLength(32);
      await sync("apply");
      expect(await read("secret/fairlead-cluster-key", ".data.keys")).toBe(key);
      const [onA, onB] = [await inAgent(nodeA), await inAgent(nodeB)];
      expect(onA.clusterKeys).toEqual({ ...onB.clusterKeys, signing: expect.any(String) });
      expect(await cluster.kubectl("get", "pods,services", SYSTEM)).not.toContain("fairlead-test");
    });

    it("is not moved while the agent lacks kube-proxy's settings", async () => {
      const { code, stderr } = await migrate().ended;
      expect(stderr).toMatch(
        /fatal +all 2 +kube-proxy has nodePortAddresses: 192\.168\.10\.0\/24, and the agent does not/,
      );
      expect(stderr).toMatch(/fatal +all 2 +kube-proxy has clusterCIDR/);
      expect(code).toBe(1);
      expect(await read("daemonset/kube-proxy", ".metadata.generation")).toBe("1");
      await traffic.holdConnections();
    });

    it("yields to kube-proxy within 90 s of losing its agents", async () => {
      expect(await answersOnClosed()).toBe(true);
      await sync("delete");
      const lost = performance.now();
      // The stale maps serve this address until the node has yielded in full.
      await untilSeen("node-b to yield", async () => !(await answersOnClosed()));
      console.info(`It yielded after ${Math.round((performance.now() - lost) / 1000)} s.`);
      expect(performance.now() - lost).toBeLessThan(90_000);
      await replaceBackends(cluster);
    });
  });

  describe("with helm install on a canary", () => {
    it("takes kube-proxy's settings", async () => {
      await cluster.kubectl("label", "node", nodeB.name, "fairlead/canary=true");
      await cluster.helm(
        "install",
        "fairlead",
        chart,
        ...VALUES,
        "--set-string=nodeSelector.fairlead/canary=true",
        ...WAIT,
      );
      expect(await inAgent(nodeB)).toMatchObject({ yields: false });
      expect(await answersOnClosed()).toBe(false);
      expect(await statusOf(cluster)).toMatchObject({
        code: 0,
        rows: [{ state: "no agent" }, { state: "ready" }],
      });
    });

    it("changes nothing in a dry run", async () => {
      await cluster.kubectl("label", "nodes", "--all", "fairlead/kube-proxy=off");
      await cluster.kubectl("label", "node", nodeA.name, "fairlead/hand-back=true");
      // Doctor stops a migration if it meets a table that is half removed.
      await untilSeen(
        "the hand-back",
        async () => (await read("daemonset/fairlead-hand-back", ".status.numberReady")) === "1",
      );
      const labels = () => cluster.kubectl("get", "nodes", "-o=jsonpath={.items[*].metadata.labels}");
      const before = await labels();
      const { code, stdout, stderr } = await migrate("--dry-run").ended;
      expect(stderr).toMatch(/Would remove an earlier label.*\nWould patch/);
      expect({ code, stdout }).toEqual({ code: 0, stdout: expect.stringMatching(/node-a\n.*node-b\n$/) });
      expect(await labels()).toBe(before);
      expect(await read("daemonset/kube-proxy", ".metadata.generation")).toBe("1");
    });

    it("moves one node after an interruption, and leaves kube-proxy on the other, whatever its labels", async () => {
      const first = migrate("--node", nodeB.name);
      await untilSeen(
        "the label",
        async () => first.assertRunning("migrate") ?? /kube-proxy to stop|Removing kube/.test(first.stderr),
      );
      await first.stop("SIGINT");
      const { code, stderr } = await migrate("--node", nodeB.name).ended;
      expect(stderr).toMatch(/node-b: Moved, and [5-9] Services answer as before\. 1 of 1/);
      expect(code).toBe(0);
      expect(await withKubeProxy()).toEqual([nodeA.name]);
      expect(await kubeProxyRules(nodeB)).toEqual([]);
    });

    it("stops at a node whose Services fail, and puts that back on kube-proxy", async () => {
      // Fairlead leaves another proxy's Service alone, and a take-over removes the table that serves this one.
      const other = service("other", { port: 80 }, { type: "ClusterIP", clusterIP: "10.96.1.9" });
      await cluster.apply({
        ...other,
        metadata: { name: "other", labels: { "service.kubernetes.io/service-proxy-name": "x" } },
      });
      await cluster.kubectl("rollout", "status", SYSTEM, "daemonset/kube-proxy", "--timeout=120s");
      await nodeA.nft(`table ip kube-proxy { chain lab { type nat hook output priority -100
        ip daddr 10.96.1.9 tcp dport 80 dnat to ${nodeA.addresses.IPv4}:6443; }; }`);
      const { code, stderr } = await migrate().ended;
      expect(stderr).toMatch(
        /Stopped after 0 of 2 nodes\. node-a: .*default\/other at 10\.96\.1\.9:80 from the node.*back on kube-proxy\.\n$/,
      );
      expect(code).toBe(1);
      expect(await withKubeProxy()).toEqual([nodeA.name]);
      expect((await objectsOf(nodeA)).link).toEqual([]);
      await cluster.kubectl("delete", "service/other");
    });
  });

  describe("on all nodes", () => {
    it("is moved after the documented null, and keeps its agents through a rollback to the canary", async () => {
      await cluster.kubectl("label", "node", nodeA.name, "fairlead/canary-");
      await cluster.helm(
        "upgrade",
        "fairlead",
        chart,
        "--reset-then-reuse-values",
        "--set=nodeSelector.fairlead/canary=null",
      );
      await expectAllMoved();
      await expectEveryCheckToRun(cluster);
      await cluster.helm("rollback", "fairlead", "1");
      await rollout();
      expect(await statusOf(cluster)).toMatchObject({
        code: 0,
        rows: [{ state: "ready" }, { state: "ready" }],
      });
      await replaceBackends(cluster);
    });

    it("goes on serving where a rollback leaves no agent, and says what to do", async () => {
      const good = await revision();
      await upgrade("--set=nodeSelector.kubernetes\\.io/hostname=node-b");
      await untilSeen("node-a's agent to go", async () => (await podsOn(cluster, nodeA)).length === 0);
      const remedy = expect.stringMatching(/nodeSelector.*migrate --back/);
      expect(await statusOf(cluster, "--node=node-a")).toMatchObject({
        code: 1,
        rows: [{ served: false, remedy }],
      });
      const { code, checks } = await doctor(cluster, "--node=node-a");
      expect(checks.filter(({ result }) => result === "fatal")).toMatchObject([{ check: "served", remedy }]);
      expect(code).toBe(2);
      await cluster.helm("rollback", "fairlead", good);
      await rollout();
    });

    it.each([
      ["image", "--set=image.tag=absent", /ErrImagePull|ImagePullBackOff/],
      ["value", "--set=extraArgs={--max-flows=1}", /--max-flows: 1 is not a whole number/],
    ])("names a bad %s that has stopped every agent", async (_, change, cause) => {
      const good = await revision();
      await expect(upgrade("--set=clusterCIDR=10.244.0.0/61")).rejects.toThrow(/not a CIDR/);
      await upgrade(change, "--set=maxUnavailable=100%");
      const row = { served: false, error: expect.stringMatching(cause) };
      await expect
        .poll(() => statusOf(cluster), { timeout: 60_000, interval: 2000 })
        .toMatchObject({ code: 1, rows: [row, row] });
      const { checks, stderr } = await doctor(cluster);
      expect(stderr).toContain("Running localhost/fairlead:lab");
      expect(checks).toContainEqual(
        expect.objectContaining({ check: "pod", detail: expect.stringMatching(cause) }),
      );
      expect(checks).toContainEqual(expect.objectContaining({ check: "kernel", result: "ok" }));
      await cluster.helm("rollback", "fairlead", good);
      await rollout();
    });

    it("follows the API server when its pinned address dies, also on a node that has forgotten it", async () => {
      const chain = (hook: string) =>
        `chain ${hook} { type nat hook ${hook} priority 0; tcp dport 6444 dnat to ${nodeA.addresses.IPv4}:6443; }`;
      await nodeA.nft(`table ip old { ${chain("prerouting")}\n${chain("output")}\n}`);
      await upgrade("--set=apiServer.port=6444");
      await rollout();
      for (const node of cluster.nodes)
        await node.nft(
          "table ip dead { chain output { type filter hook output priority -300; tcp dport 6444 drop; }; }",
        );
      const made = service(
        "later",
        { port: 80, targetPort: 8080 },
        { clusterIP: "10.96.1.8", selector: { app: "web" } },
      );
      await cluster.apply(made);
      for (const node of cluster.nodes)
        await untilSeen("the new Service", async () => (await node.fetch("http://10.96.1.8")).status === 200);

      await nodeB.login("rm", "-r", "/sys/fs/bpf/fairlead/api-servers");
      await cluster.kubectl("rollout", "restart", SYSTEM, "daemonset/fairlead");
      await rollout();
      await upgrade("--set=apiServer.port=6443");
      await rollout();
    });

    it("goes back with one command, comes again, and leaves by the documented values", async () => {
      expect(await migrate("--back").output()).toMatch(/^kube-proxy serves node-a, node-b\./);
      await expectClean();
      await expectAllMoved();

      await upgrade("--set=takeOver=false", "--set=handBack=true");
      await cluster.kubectl("label", "nodes", "--all", "fairlead/kube-proxy-", "fairlead/canary-");
      await sleep(2000);
      await rollout();
      await expectClean();
      await cluster.helm("uninstall", "fairlead", ...WAIT);
    }, 600_000);
  });
});
