/** The canary of docs/services.md, on a kubeadm cluster. */
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { chart } from "../lab/chart.ts";
import { ipv4 } from "../lab/family.ts";
import { KubeadmCluster } from "../lab/kubeadm/cluster.ts";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { ask, deployment, keepAsking, service, WEB } from "../lab/kubelet/workloads.ts";
import { section } from "../lab/manual.ts";
import { plugin } from "./kubectl/plugin.ts";

let cluster: KubeadmCluster;
const READY = { readinessProbe: { tcpSocket: { port: 8080 }, periodSeconds: 1 } };
const PORT = { port: 80, targetPort: 8080 };

describe("a kubeadm cluster", { tags: ["long"] }, () => {
  beforeAll(async () => {
    cluster = await KubeadmCluster.start();
    await cluster.apply(
      service(
        "web",
        { ...PORT, nodePort: WEB.nodePort },
        { clusterIP: WEB.clusterIP, selector: { app: "web-v1" } },
      ),
      ...["web-v1", "web-v2"].map((name) => service(name, PORT, { type: "ClusterIP" })),
      ...["node-a", "node-b"].map((node) => deployment("web-v1", node, READY)),
      deployment("web-v2", "node-b", READY),
      deployment("client", "node-a", { command: ["sleep", "3600"] }),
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
    await cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=120s");
  }, 600_000);
  afterAll(() => cluster?.close());

  it("goes from 1% to 100% in the manual's three commands, with no failed request", async () => {
    const commands = section("services.md", "Split traffic").match(/^kubectl .*$/gm) ?? [];
    const [inside, outside] = [
      `http://${WEB.clusterIP}/`,
      `http://${cluster.nodeA.address(ipv4)}:${WEB.nodePort}/`,
    ];
    const stops = await Promise.all([
      keepAsking(cluster, "client-node-a", [inside]),
      keepAsking(cluster, cluster.nodeB, [inside]),
      keepAsking(cluster, cluster.outside, [outside]),
    ]);
    const shares: (string | undefined)[] = [];
    for (const command of commands) {
      await cluster.spawn("sh", "-c", command).output();
      await sleep(2000);
      const top = await plugin(cluster, "top", "default/web", "--for=3").output();
      shares.push(/^default\/web-v2\S* +node-b +(\S+)/m.exec(top)?.[1]);
    }
    await cluster.kubectl("delete", "deployments", "--selector=app=web-v1", "--cascade=foreground");
    const last = await ask(cluster, cluster.outside, 20, outside);

    expect(shares).toEqual(["1%", "50%", "100%"]);
    expect(Object.keys(last.answers)).toEqual([expect.stringContaining("web-v2")]);
    for (const { answers, failures, stopped } of await Promise.all(stops.map((stop) => stop()))) {
      console.info(answers);
      expect([failures, stopped, Object.keys(answers).length]).toEqual([[], true, 3]);
    }
  });
});
