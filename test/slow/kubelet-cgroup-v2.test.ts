/** The kubelet lab on pure cgroup v2. The node is the guest, and the control plane runs outside it at full speed. */
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { chart } from "../lab/chart.ts";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { Cluster } from "../lab/kubelet/cluster.ts";
import { wire } from "../lab/kubelet/network.ts";
import { deployment, service, WEB } from "../lab/kubelet/workloads.ts";
import { GuestNode } from "./guest/kubelet-node.ts";

let cluster: Cluster;

/** An emulated node takes long to import an image, so these pods are the sandbox's busybox. */
const busybox = (app: string, ...command: string[]) =>
  deployment(app, "node-a", { image: "localhost/pause:lab", command: ["/busybox", ...command] });

const shells = {
  "a pod": (script: string) =>
    cluster.kubectl("exec", "deploy/client-node-a", "--", "/busybox", "sh", "-c", script),
  "the node": (script: string) => cluster.nodeA.login("busybox", "sh", "-c", script),
};

const webPod = (field: string) =>
  cluster.kubectl("get", "pods", "--selector=app=web", `-o=jsonpath={.items[0].${field}}`);
const askFromOutside = () =>
  cluster.outside.fetch(`http://${cluster.nodeA.addresses.IPv4}:${WEB.nodePort}/hostname`);

describe("a node with pure cgroup v2, in a privileged container", {
  tags: ["long"],
  timeout: 600_000,
}, () => {
  beforeAll(async () => {
    cluster = await Cluster.start(async (sandbox) => {
      const network = await wire(sandbox, []);
      return { ...network, nodes: [await GuestNode.plugInto(network.router, sandbox)] };
    });
  }, 900_000);
  afterAll(() => cluster?.close());
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await cluster.describe())));

  it("runs pods, with the controllers delegated down to them", async () => {
    await cluster.apply(
      service("web", { port: 80, targetPort: 8080, nodePort: WEB.nodePort }, { clusterIP: WEB.clusterIP }),
      busybox("web", "httpd", "-f", "-p", "8080", "-h", "/etc"),
      busybox("client", "sleep", "3600"),
    );
    await cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=300s");
    expect(await cluster.nodeA.login("cat", "/proc/self/cgroup")).toBe("0::/system\n");
    const controllers = await shells["a pod"]("cat /sys/fs/cgroup/cgroup.controllers");
    expect(controllers.trim().split(" ")).toEqual(expect.arrayContaining(["cpu", "memory", "pids"]));
  });

  it("answers on a NodePort once the chart is installed", async () => {
    expect((await askFromOutside()).status).not.toBe(200);
    const values = ["--set=image.tag=lab", KEEP_CONNTRACK_SIZE];
    await cluster.helm("install", "fairlead", chart, ...values, "--wait", "--timeout=480s");
    expect(await askFromOutside()).toMatchObject({ status: 200, body: `${await webPod("metadata.name")}\n` });
  });

  it.each(["a pod", "the node"] as const)("serves a ClusterIP to %s by the socket hooks", async (client) => {
    const shell = shells[client];
    expect((await shell(`wget -q -O - http://${WEB.clusterIP}/hostname`)).trim()).toBe(
      await webPod("metadata.name"),
    );
    // On the packet path, the kernel's socket would have the ClusterIP as its peer.
    const sockets = await shell(`sleep 6 | nc ${WEB.clusterIP} 80 & sleep 3; netstat -tn; wait`);
    expect(sockets).toMatch(new RegExp(` ${await webPod("status.podIP")}:8080 +ESTABLISHED`));
  });

  it("measures the agent's container", async () => {
    const usage = await cluster.nodeA.usageOf("fairlead");
    console.info("The agent's container:", usage);
    expect(usage.workingSetMiB).toBeGreaterThan(50);
    expect(usage.workingSetMiB).toBeLessThan(500);
    expect(usage.cpuSeconds).toBeGreaterThan(1);
    expect(usage.cpuSeconds).toBeLessThan(1000);
  });
});
