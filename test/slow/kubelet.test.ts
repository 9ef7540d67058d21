/** The image and the chart on real kubelets. The tests are one cluster's life, in order. */
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { Cluster } from "../lab/kubelet/cluster.ts";
import { leftOn, objectsOf } from "../lab/kubelet/kernel-state.ts";
import {
  ask,
  CLIENTS,
  clientNamed,
  HOST_PORT,
  keepAsking,
  REGISTRY_PORT,
  registry,
  WEB,
  workloads,
} from "../lab/kubelet/workloads.ts";
import { bulkService } from "../lab/objects/bulk.ts";
import { until } from "../lab/wait.ts";

const chart = fileURLToPath(new URL("../../charts/fairlead", import.meta.url));
const WAIT = ["--wait", "--timeout=120s"];
const AGENTS = ["--namespace=kube-system", "--selector=app.kubernetes.io/component=agent"];

let cluster: Cluster;

const words = (text: string) => text.split(/\s+/).filter(Boolean);
const pods = async (...filter: string[]) => words(await cluster.kubectl("get", "pods", "-o=name", ...filter));
const inAgent = (pod: string, ...command: string[]) =>
  cluster.kubectl("exec", "--namespace=kube-system", pod, "--", ...command);

/** Each frontend that a client can dial, with the nodes whose pods should answer there. */
function frontendsFor(client: string): [url: string, answering: string[]][] {
  const both = ["node-a", "node-b"];
  const onNode = (address: string, node: string): [string, string[]][] => [
    [`http://${address}:${WEB.nodePort}`, both],
    [`http://${address}:${HOST_PORT}`, [node]],
  ];
  const frontends = cluster.nodes.flatMap((node) => onNode(node.addresses.IPv4, node.name));
  if (client !== "outside") frontends.push([`http://${WEB.clusterIP}`, both]);
  if (both.includes(client)) frontends.push(...onNode("127.0.0.1", client));
  return frontends;
}

/** Makes a change while every client dials every frontend, and gives the pods that answered. */
async function expectNoLossDuring(change: () => Promise<void>): Promise<string[]> {
  const urls = (name: string) => frontendsFor(name).map(([url]) => url);
  const loads = await Promise.all(
    CLIENTS.map((name) => keepAsking(cluster, clientNamed(cluster, name), urls(name))),
  );
  const stop = () => Promise.all(loads.map((load) => load()));
  await change().catch(async (error) => {
    await stop();
    throw error;
  });
  const reports = await stop();
  for (const [index, report] of reports.entries()) {
    expect(report, CLIENTS[index]).toMatchObject({ failures: [], stopped: true });
  }
  const answers = reports.flatMap((report) => Object.entries(report.answers));
  const total = answers.reduce((sum, [, count]) => sum + count, 0);
  expect(total).toBeGreaterThan(200);
  console.info(`${total} requests, none lost`);
  return answers.map(([answer]) => answer.replace(/.*\//, "pod/"));
}

/** Waits until none of these agent pods is left, and their successors are ready. */
async function agentsReplace(old: readonly string[]): Promise<void> {
  await cluster.kubectl("wait", "--namespace=kube-system", "--for=delete", "--timeout=90s", ...old);
  await until("two agents", async () => (await pods(...AGENTS)).length === 2);
  await cluster.kubectl("wait", "pods", ...AGENTS, "--for=condition=Ready", "--timeout=90s");
}

beforeAll(async () => {
  cluster = await Cluster.start();
}, 300_000);
afterAll(() => cluster?.close());
beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await cluster.describe())));

describe("a cluster without kube-proxy or portmap", () => {
  it("runs pods, but answers on no frontend before the install", async () => {
    await cluster.apply(workloads, ...registry);
    await cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=120s");
    const urls = frontendsFor("node-a").map(([url]) => url);
    const { answers, failures } = await ask(cluster, cluster.nodeA, 1, ...urls);
    expect(answers).toEqual({});
    expect(failures).toHaveLength(urls.length);
  });

  it("gets a ready agent on each node from helm install, with no address given", async () => {
    await cluster.helm("install", "fairlead", chart, "--set=image.tag=lab", KEEP_CONNTRACK_SIZE, ...WAIT);
    // No waiting here: that Helm has returned must mean that Services answer.
    for (const node of cluster.nodes) {
      expect((await node.fetch(`http://${WEB.clusterIP}`)).status, node.name).toBe(200);
    }
    for (const pod of await pods(...AGENTS)) {
      const log = await cluster.kubectl("logs", "--namespace=kube-system", pod);
      expect(log).not.toMatch(/warn|error|forbidden/i);
    }
  });

  it("has Node.js 24, fairlead and bpftool in the image, and nothing to build with", async () => {
    const [pod = ""] = await pods(...AGENTS);
    expect(await inAgent(pod, "node", "--version")).toMatch(/^v24\./);
    expect(await inAgent(pod, "fairlead", "--version")).toMatch(/\d+\.\d+\.\d+/);
    expect(await inAgent(pod, "bpftool", "version")).toMatch(/^bpftool v/);
    const packages = (await inAgent(pod, "dpkg-query", "--show")).match(/^[^:\s]+/gm) ?? [];
    expect(packages).toContain("libbpf1");
    expect(packages.filter((name) => /-dev$|^(gcc|g\+\+|clang|llvm|c?make)(-\d+)?$/.test(name))).toEqual([]);
  });

  it("runs the inspection commands under kubectl exec, with no flag", async () => {
    const [pod = ""] = await pods(...AGENTS);
    expect(await inAgent(pod, "fairlead", "status")).toMatch(/^Agent +running$/m);
    expect(await inAgent(pod, "fairlead", "explain", "default/kubernetes")).toMatch(/from a pod: +served/);
  });

  it("shows a map to bpftool under kubectl exec, and its entries under kubectl debug", async () => {
    const [pod = ""] = await pods(...AGENTS);
    const show = words("bpftool -j map show pinned /host/bpf/fairlead/maps/fl_frontends");
    const { id } = JSON.parse(await inAgent(pod, ...show));
    const debug = `debug ${pod} --profile=sysadmin --image=localhost/fairlead:lab -- bpftool map dump id ${id}`;
    await cluster.kubectl(...words(`-n=kube-system -c=dump ${debug}`));
    const dumped = () => cluster.kubectl("logs", "-n=kube-system", pod, "-c=dump");
    await expect.poll(dumped, { timeout: 30_000, interval: 250 }).toContain(`"port": ${WEB.nodePort}`);
  });

  it("passes helm test", async () => {
    expect(await cluster.helm("test", "fairlead", "--timeout=90s")).toMatch(/Phase:\s+Succeeded/);
  });

  it.each(["node-a", "node-b"])("lets a pod on %s reach the API server by its ClusterIP", async (node) => {
    const script = `
      const folder = "/var/run/secrets/kubernetes.io/serviceaccount/";
      const ca = fs.readFileSync(folder + "ca.crt");
      const headers = { authorization: "Bearer " + fs.readFileSync(folder + "token") };
      https.get("https://10.96.0.1/api", { ca, headers }, (response) => response.pipe(process.stdout));`;
    const answer = await cluster.kubectl("exec", `deploy/client-${node}`, "--", "node", "--eval", script);
    expect(JSON.parse(answer)).toMatchObject({ kind: "APIVersions" });
  });

  it.each(CLIENTS)("answers %s on every ClusterIP, NodePort and hostPort that it can dial", async (name) => {
    const check = async ([url, answering]: [string, string[]]) => {
      // One backend of two gets all 30 requests once in 500 million runs.
      const { answers, failures } = await ask(cluster, clientNamed(cluster, name), 30, url);
      const app = url.endsWith(`:${HOST_PORT}`) ? "host-port" : "web";
      expect(failures).toEqual([]);
      expect(Object.keys(answers).sort(), url).toEqual(
        answering.map((node) => expect.stringContaining(`${node}/${app}-`)),
      );
    };
    await Promise.all(frontendsFor(name).map(check));
  });

  it("lets containerd pull from a registry pod on the other node through localhost:NodePort", async () => {
    const image = `localhost:${REGISTRY_PORT}/pulled:lab`;
    await cluster.nodeB.ctr("images", "push", "--plain-http", image, "localhost/pulled:lab");
    expect(await cluster.nodeA.ctr("images", "list", "--quiet")).not.toContain("pulled");

    const onNodeA = `--overrides=${JSON.stringify({ spec: { nodeName: "node-a" } })}`;
    await cluster.kubectl("run", "pulled", `--image=${image}`, "--restart=Never", onNodeA);
    await cluster.kubectl("wait", "pod/pulled", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=60s");
    expect(await cluster.kubectl("logs", "pulled")).toBe("pulled through a NodePort\n");
  });

  // Before any restart, since the kernel charges the maps to the pod that made them.
  it("stays within the chart's memory request with 1,000 Services", async () => {
    const path = "jsonpath={.spec.template.spec.containers[0].resources.requests.memory}";
    const request = await cluster.kubectl("get", "-n=kube-system", "daemonset/fairlead", `-o=${path}`);
    const few = await cluster.nodeA.usageOf("fairlead");

    for (let first = 0; first < 1000; first += 50) {
      await cluster.api.apply(...Array.from({ length: 50 }, (_, i) => bulkService(first + i, 10)).flat());
    }
    await until("the agent to have them all", async () => {
      const dump = words("bpftool -j map dump pinned /sys/fs/bpf/fairlead/maps/fl_frontends");
      return JSON.parse(await cluster.nodeA.login(...dump)).length > 1000;
    });

    const many = await cluster.nodeA.usageOf("fairlead");
    console.info("The agent's container:", { few, many });
    expect(request).toMatch(/^\d+Mi$/);
    expect(many.workingSetMiB).toBeGreaterThan(50);
    expect(many.workingSetMiB).toBeLessThan(Number.parseInt(request, 10));
  });

  it("loses no request while the agents' pods are deleted", async () => {
    const old = await pods(...AGENTS);
    await expectNoLossDuring(async () => {
      await cluster.kubectl("delete", "--namespace=kube-system", ...old);
      await agentsReplace(old);
    });
  });

  it("loses no request during a helm upgrade that changes the config", async () => {
    const old = await pods(...AGENTS);
    await expectNoLossDuring(async () => {
      const change = "--set=config.clusterCIDR=10.244.0.0/16";
      await cluster.helm("upgrade", "fairlead", chart, "--reuse-values", change, ...WAIT);
      await agentsReplace(old);
    });
  });

  it("loses no request during a rollout of the backends", async () => {
    const old = await pods("--selector=app=web");
    const answered = await expectNoLossDuring(async () => {
      await cluster.kubectl("rollout", "restart", "deployment", "--selector=app=web");
      await cluster.kubectl("wait", "--for=delete", "--timeout=90s", ...old);
    });
    const fresh = await pods("--selector=app=web");
    expect(fresh).toHaveLength(2);
    expect(answered).toEqual(expect.arrayContaining([...old, ...fresh]));
  });

  it("leaves nothing in the kernel after the uninstall", async () => {
    const before = await Promise.all(
      cluster.nodes.map(async (node) => ({ node, ids: await objectsOf(node) })),
    );
    for (const { ids } of before) {
      for (const [kind, found] of Object.entries(ids)) expect(found, kind).not.toEqual([]);
    }

    await cluster.helm("upgrade", "fairlead", chart, "--reuse-values", "--set=uninstall=true");
    await cluster.kubectl("-n=kube-system", "rollout", "status", "daemonset/fairlead", "--timeout=120s");
    await cluster.helm("uninstall", "fairlead", ...WAIT);

    for (const { node, ids } of before) {
      // The kernel frees programs and maps after a grace period.
      await expect.poll(() => leftOn(node, ids), { timeout: 15_000 }).toEqual([]);
      expect((await ask(cluster, node, 1, `http://127.0.0.1:${WEB.nodePort}`)).answers).toEqual({});
    }
  });
});
