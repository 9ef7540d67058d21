/**
 * From kube-proxy to Fairlead and back on a kubeadm cluster, with helm and kubectl alone. The tests are
 * one cluster's life, in order. The traffic never stops, and is judged after each of them.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { chart } from "../lab/chart.ts";
import { KubeadmCluster } from "../lab/kubeadm/cluster.ts";
import { kubeProxyRules, othersRules, translatedConnections } from "../lab/kubeadm/netfilter.ts";
import { type Migration, podsOn, podWith, progressOf, untilSeen } from "../lab/kubeadm/pods.ts";
import { HEALTH_CHECK_PORT, replaceBackends, STEADY, services, Traffic } from "../lab/kubeadm/traffic.ts";
import { KEEP_CONNTRACK_SIZE } from "../lab/kubelet/base-cluster.ts";
import { type Ids, leftOn, objectsOf } from "../lab/kubelet/kernel-state.ts";
import type { KubeletNode } from "../lab/kubelet/node.ts";
import { ask, CLIENTS, clientNamed, hostPortPod, service, workloads } from "../lab/kubelet/workloads.ts";
import { expectDoctorBeforeInstall } from "./kubectl/before-install.ts";
import { expectHandBackShown, expectOrphanFound } from "./kubectl/in-trouble.ts";
import { doctor, pluginJson } from "./kubectl/plugin.ts";
import {
  expectEveryCheckToRun,
  expectExplain,
  expectMonitors,
  expectOneNodeCommands,
  expectStatus,
} from "./kubectl/with-agents.ts";

const releasedChart = fileURLToPath(new URL("../../.tools/release-0.2.0/charts/fairlead", import.meta.url));
const SYSTEM = "--namespace=kube-system";
const DRAIN_SECONDS = 10;
const UNMAPPED_PORT = 18081;

let cluster: KubeadmCluster;
let traffic: Traffic;
let nodeA: KubeletNode;
let canary: KubeletNode;

const upgrade = (...args: string[]) => cluster.helm("upgrade", "fairlead", chart, "--reuse-values", ...args);
const label = (node: KubeletNode, change: string) =>
  cluster.kubectl("label", "node", node.name, change, "--overwrite");
const annotate = (...changes: string[]) => cluster.kubectl("annotate", "service/local", ...changes);
const rollout = (name: string, timeout = "120s") =>
  cluster.kubectl("rollout", "status", SYSTEM, `daemonset/${name}`, `--timeout=${timeout}`);
const waitForHandBackPod = ({ name }: KubeletNode, ...flags: string[]) =>
  cluster.kubectl(
    "wait",
    "pod",
    SYSTEM,
    "-l",
    "app.kubernetes.io/component=hand-back",
    "--field-selector",
    `spec.nodeName=${name}`,
    ...flags,
  );

/** Waits until that is the last thing that the container has said. */
async function reaches(node: KubeletNode, container: Migration, state: string, message = /./) {
  return untilSeen(`${container} on ${node.name} to be ${state}, with ${message}`, async () => {
    const lines = await progressOf(cluster, node, container);
    const last = lines.at(-1);
    return last?.state === state && message.test(last.msg) && lines;
  });
}

async function expectToWait(node: KubeletNode, reason: RegExp): Promise<void> {
  await reaches(node, "hand-back", "waiting", reason);
  const filter = `--field-selector=reason=HandBackWaiting,involvedObject.name=${node.name}`;
  await untilSeen(`an Event on ${node.name} with ${reason}`, async () =>
    reason.test(await cluster.kubectl("get", "events", "-A", filter, "-o=jsonpath={.items[*].message}")),
  );
  expect(await podsOn(cluster, node)).toMatchObject([{ ready: false }]);
  expect((await objectsOf(node)).link).not.toEqual([]);
}

/** Connections are open throughout, and the hand-back need not wait for them. */
async function expectHandBack(node: KubeletNode, ids: Ids): Promise<void> {
  const lines = await reaches(node, "hand-back", "clean");
  const [draining, clean] = lines.slice(-2);
  expect(draining?.state).toBe("draining");
  expect(clean?.at).toBeLessThan(Number(draining?.at) + DRAIN_SECONDS * 1000);

  for (const port of [10256, HEALTH_CHECK_PORT]) {
    const listener = () => node.run("ss", "--listening", "--tcp", "--processes", `sport = :${port}`);
    await expect.poll(listener, { timeout: 10_000, interval: 250 }).toContain('"kube-proxy"');
    expect((await cluster.outside.fetch(`http://${node.addresses.IPv4}:${port}/healthz`)).status).toBe(200);
  }
  expect(ids.prog).not.toEqual([]);
  // The kernel frees programs and maps after a grace period.
  await expect.poll(() => leftOn(node, ids), { timeout: 15_000, interval: 500 }).toEqual([]);
}

async function agentIsReadyOn(node: KubeletNode): Promise<void> {
  await untilSeen(
    `a ready agent on ${node.name}`,
    async () => (await podWith(cluster, node, "fairlead")).ready,
  );
}

async function expectUnmappedPortToAnswer(): Promise<void> {
  const url = `http://${canary.addresses.IPv4}:${UNMAPPED_PORT}`;
  for (const report of await Promise.all(
    CLIENTS.map((name) => ask(cluster, clientNamed(cluster, name), 3, url)),
  ))
    expect(report).toMatchObject({ failures: [] });
}

describe("a kubeadm cluster under steady traffic", { tags: ["long"] }, () => {
  beforeAll(async () => {
    cluster = await KubeadmCluster.start();
    [nodeA, canary] = [cluster.nodeA, cluster.nodeB];
    await cluster.apply(workloads, ...services);
    traffic = await Traffic.start(cluster);
  }, 600_000);
  afterAll(async () => {
    console.info("The whole run:", traffic?.totals);
    await cluster?.close();
  });
  beforeEach(({ onTestFailed }) => {
    onTestFailed(async () => console.error(await cluster.describe()));
  });
  afterEach(() => traffic.judge());

  it("is checked by the plugin's doctor before the install", () => expectDoctorBeforeInstall(cluster));

  describe("a canary node", () => {
    it("is not Ready while its agent cannot reach the API server, although kube-proxy answers", async () => {
      await label(canary, "fairlead/canary=true");
      const values = ["--set=image.tag=lab", "--set=takeOver=true", `--set=drainSeconds=${DRAIN_SECONDS}`];
      const wrong = ["--set-string=nodeSelector.fairlead/canary=true", "--set=apiServer.port=6444"];
      await cluster.helm("install", "fairlead", chart, KEEP_CONNTRACK_SIZE, ...values, ...wrong);
      await podWith(cluster, canary, "fairlead");
      // Three periods of the readiness probe.
      await sleep(6000);
      expect((await canary.fetch("http://127.0.0.1:10256/healthz")).status).toBe(200);
      expect(await podsOn(cluster, canary)).toMatchObject([{ ready: false, restarts: 0 }]);
      expect(await podsOn(cluster, nodeA)).toEqual([]);
    });

    it("serves beside kube-proxy, and leaves its rules while it runs", async () => {
      const before = await kubeProxyRules(canary);
      await upgrade("--set=apiServer.port=6443");
      await rollout("fairlead");
      await reaches(canary, "take-over", "waiting", /kube-proxy to stop/);
      await sleep(3000);
      expect(await kubeProxyRules(canary)).toEqual(expect.arrayContaining(before));
    });

    it("removes kube-proxy's rules once that has stopped, and nothing else", async () => {
      const others = await othersRules(canary);
      const connections = await translatedConnections(canary, STEADY.nodePort);
      for (const [owner, rules] of Object.entries(others)) expect(rules, owner).not.toBe("");
      expect(connections).not.toEqual([]);

      await cluster.runKubeProxyOn(nodeA);
      await reaches(canary, "take-over", "done");
      expect(await pluginJson(cluster, "status", `--node=${canary.name}`)).toMatchObject([
        { takeOver: { state: "done" } },
      ]);
      expect(await kubeProxyRules(canary)).toEqual([]);
      expect(await othersRules(canary)).toEqual(others);
      expect(await translatedConnections(canary, STEADY.nodePort)).toEqual(
        expect.arrayContaining(connections),
      );
      await traffic.holdConnections();
    });

    it("follows the backends as they are replaced", () => replaceBackends(cluster));

    it("goes on serving with the hand-back label while it has no kube-proxy", async () => {
      await label(canary, "fairlead/hand-back=true");
      await waitForHandBackPod(canary, "--for=create");
      await expect(waitForHandBackPod(canary, "--for=condition=Ready", "--timeout=2s")).rejects.toThrow(
        /timed out/,
      );
      await expectToWait(canary, /kube-proxy does not run/);
      expect(await podsOn(cluster, canary)).toMatchObject([
        { name: expect.stringMatching(/^fairlead-hand-back-/) },
      ]);
      await expectHandBackShown(cluster, canary, "waiting");
      await expect(rollout("fairlead-hand-back", "2s")).rejects.toThrow(/timed out/);
    });

    it("is clean once kube-proxy serves", async () => {
      const ids = await objectsOf(canary);
      const ended = waitForHandBackPod(canary, "--for=condition=Ready", "--timeout=1h").then(() =>
        objectsOf(canary),
      );
      await cluster.runKubeProxyOn(nodeA, canary);
      await expectHandBack(canary, ids);
      expect(await ended).toEqual({ map: [], prog: [], link: [] });
      await sleep(5000);
    });

    it("is named by doctor for its label", async () => {
      const { checks } = await doctor(cluster);
      expect(checks.filter(({ check }) => check === "hand-back")).toMatchObject([
        { result: "warning", nodes: [canary.name] },
      ]);
    });

    it("gets its agent back when the label is taken off", async () => {
      await label(canary, "fairlead/hand-back-");
      await agentIsReadyOn(canary);
      expect((await objectsOf(canary)).link).not.toEqual([]);
      await traffic.holdConnections();
    });

    it("keeps its programs when it leaves the nodeSelector", async () => {
      const ids = await objectsOf(canary);
      await label(canary, "fairlead/canary-");
      await untilSeen("the pod to go", async () => (await podsOn(cluster, canary)).length === 0);
      expect(await objectsOf(canary)).toEqual(ids);
      const remedy = await expectOrphanFound(cluster, canary);
      expect(remedy.join(" ")).toBe("kubectl label node node-b fairlead/hand-back=true");
    });

    it("is then cleaned by the label, which forces its way past an annotation", async () => {
      await annotate("fairlead/port-ranges=9000-9010");
      await label(canary, "fairlead/hand-back=true");
      await expectToWait(canary, /default\/local has fairlead\/port-ranges/);
      const ids = await objectsOf(canary);
      await label(canary, "fairlead/hand-back=force");
      await expectHandBack(canary, ids);
      await rollout("fairlead-hand-back");
      await annotate("fairlead/port-ranges-");
      await label(canary, "fairlead/hand-back-");
      await sleep(5000);
    });
  });

  describe("all nodes", () => {
    it("take over from kube-proxy", async () => {
      await traffic.holdConnections();
      // With --reuse-values, Helm would put the key back.
      const everywhere = ["--reset-then-reuse-values", "--set=nodeSelector.fairlead/canary=null"];
      await cluster.helm("upgrade", "fairlead", chart, ...everywhere, "--wait", "--timeout=120s");
      for (const node of cluster.nodes) expect(await podsOn(cluster, node)).toMatchObject([{ ready: true }]);
      await cluster.runKubeProxyOn();
      for (const node of cluster.nodes) {
        await reaches(node, "take-over", "done");
        expect(await kubeProxyRules(node)).toEqual([]);
      }
      await traffic.holdConnections();
      await replaceBackends(cluster);
    });

    it("show their status to the plugin", () => expectStatus(cluster));
    it("pass the plugin's doctor", () => expectEveryCheckToRun(cluster));
    it("explain a Service to the plugin", () => expectExplain(cluster, canary));
    it("show the plugin their Services, flows and maps", () => expectOneNodeCommands(cluster, nodeA));
    it("run several monitors", () => expectMonitors(cluster, canary));

    it("serve a hostPort with no portmap", async () => {
      canary.setPortmap(false);
      await sleep(1000);
      await cluster.apply(hostPortPod("unmapped", canary.name, UNMAPPED_PORT));
      await cluster.kubectl("rollout", "status", `deployment/unmapped-${canary.name}`, "--timeout=60s");
      expect((await othersRules(canary)).portmap).not.toContain(String(UNMAPPED_PORT));
      await expectUnmappedPortToAnswer();
    });

    it("refuse handBack together with takeOver", async () => {
      await expect(upgrade("--set=handBack=true")).rejects.toThrow(/takeOver and handBack are both set/);
    });

    it("go on serving with handBack while there is no kube-proxy", async () => {
      await upgrade("--set=takeOver=false", "--set=handBack=true");
      for (const node of cluster.nodes) await expectToWait(node, /kube-proxy does not run/);
      await expect(rollout("fairlead", "2s")).rejects.toThrow(/timed out/);
    });

    it("go on serving beside kube-proxy in nftables mode while an annotation guards a port", async () => {
      await annotate("fairlead/source-ranges=198.51.100.0/24");
      await cluster.setKubeProxyMode("nftables");
      await cluster.runKubeProxyOn(...cluster.nodes);
      for (const node of cluster.nodes) {
        await expectToWait(node, /default\/local has fairlead\/source-ranges/);
        expect(await kubeProxyRules(node)).toContain("table ip kube-proxy");
      }
    });

    it("hand back once it is gone, but for the node with that hostPort", async () => {
      const ids = await objectsOf(nodeA);
      await annotate("fairlead/source-ranges-");
      await expectHandBack(nodeA, ids);
      await expectToWait(canary, /default\/unmapped-\S+ has a hostPort with no portmap rule\./);
      await expectUnmappedPortToAnswer();
      await expect(rollout("fairlead", "2s")).rejects.toThrow(/timed out/);
    });

    it("are clean when the rollout of forceHandBack ends", async () => {
      const ids = await objectsOf(canary);
      await upgrade("--set=forceHandBack=true");
      await rollout("fairlead");
      for (const node of cluster.nodes)
        expect(await objectsOf(node)).toEqual({ map: [], prog: [], link: [] });
      await expectHandBack(canary, ids);
      await sleep(5000);
    });
  });

  describe("the release", () => {
    it("serves from its own chart after helm uninstall", async () => {
      await traffic.holdConnections();
      await cluster.helm("uninstall", "fairlead", "--wait", "--cascade=foreground", "--timeout=120s");
      const image = ["--set=image.repository=localhost/release", "--set=image.tag=lab"];
      await cluster.helm("install", "fairlead", releasedChart, KEEP_CONNTRACK_SIZE, ...image);
      // kube-proxy answers this chart's probes, so a ready pod shows nothing.
      for (const node of cluster.nodes) {
        const { name } = await podWith(cluster, node, "fairlead");
        const explain = () =>
          cluster.kubectl("exec", SYSTEM, name, "--", "fairlead", "explain", "default/web");
        await untilSeen("the release to serve", async () =>
          /from a pod: +served/.test(await explain().catch(String)),
        );
      }
      await cluster.runKubeProxyOn();
      await traffic.holdConnections();
      await replaceBackends(cluster);
    });

    it("upgrades to this chart with --reuse-values, keeps its key, and takes over", async () => {
      const key = () =>
        cluster.kubectl("get", SYSTEM, "secret/fairlead-cluster-key", "-o=jsonpath={.data.keys}");
      const before = await key();
      await upgrade("--set=image.repository=localhost/fairlead");
      await rollout("fairlead");
      expect(await key()).toBe(before);
      await upgrade("--set=takeOver=true", `--set=drainSeconds=${DRAIN_SECONDS}`);
      await rollout("fairlead");
      for (const node of cluster.nodes) {
        await reaches(node, "take-over", "done");
        expect(await kubeProxyRules(node)).toEqual([]);
      }
      await replaceBackends(cluster);
    });

    it("shows a pod its outside client through the other node", async () => {
      const selector = { app: "web", node: nodeA.name };
      await cluster.apply(service("kept", { port: 80, targetPort: 8080, nodePort: 30090 }, { selector }));
      const sees = (address: string) =>
        untilSeen(`the pod to see ${address}`, async () => {
          const { body } = await cluster.outside.fetch(`http://${canary.addresses.IPv4}:30090/client`);
          return body === `::ffff:${address}`;
        });
      await sees(canary.addresses.IPv4);
      await cluster.kubectl("annotate", "service/kept", "fairlead/client-address=keep");
      await sees(cluster.outside.addresses.IPv4);
      await cluster.kubectl("delete", "service/kept");
    });
  });
});
