/** `kubectl fairlead` on real kubelets. The tests are one cluster's life, in order. */
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { Cluster } from "../lab/kubelet/cluster.ts";
import { leftOn, objectsOf } from "../lab/kubelet/kernel-state.ts";
import { workloads } from "../lab/kubelet/workloads.ts";
import { expectDoctorBeforeInstall, expectNoPodLeftBehind } from "./kubectl/before-install.ts";
import { expectHandBackShown, expectOrphanFound, expectSilentNodeReported } from "./kubectl/in-trouble.ts";
import { doctor, IMAGE, leftBehind, plugin, statusOf } from "./kubectl/plugin.ts";
import { expectReleaseUnderstood } from "./kubectl/release.ts";
import {
  expectEveryCheckToRun,
  expectExplain,
  expectMonitors,
  expectOneNodeCommands,
  expectStatus,
} from "./kubectl/with-agents.ts";

const chart = fileURLToPath(new URL("../../charts/fairlead", import.meta.url));
/** Not the default, so that the plugin has to find it. */
const NAMESPACE = "--namespace=fairlead";
/** The size of conntrack's table belongs to the whole machine. */
const VALUES = "--set=image.tag=lab,config.conntrack.maxPerCore=0";
const WAIT = ["--wait", "--timeout=180s"];

describe("kubectl fairlead", { tags: ["long"] }, () => {
  let cluster: Cluster;
  const agentsAre = (count: number) =>
    expect
      .poll(
        () => cluster.kubectl("get", "pods", NAMESPACE, "-l=app.kubernetes.io/name=fairlead", "-o=name"),
        {
          timeout: 90_000,
          interval: 1000,
        },
      )
      .toMatch(new RegExp(`^(.+\\n){${count}}$`));

  beforeAll(async () => {
    cluster = await Cluster.start();
    await cluster.spawn("kubectl", "apply", "--filename=-").output(JSON.stringify(workloads));
    await cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=120s");
  }, 300_000);
  afterAll(() => cluster?.close());
  beforeEach(({ onTestFailed }) => onTestFailed(async () => console.error(await cluster.describe())));

  it("checks every node before an install", () => expectDoctorBeforeInstall(cluster));
  it("leaves no pod behind after a signal, or an image that is missing", () =>
    expectNoPodLeftBehind(cluster));

  describe("with agents", () => {
    beforeAll(async () => {
      await cluster.helm("install", "fairlead", chart, NAMESPACE, "--create-namespace", VALUES, ...WAIT);
    }, 300_000);

    it("shows each node's status", () => expectStatus(cluster));
    it("runs every check, and groups the findings", () => expectEveryCheckToRun(cluster));
    it("explains which nodes serve a Service", () => expectExplain(cluster, cluster.nodeB));
    it("shows one node's Services, flows and maps", () => expectOneNodeCommands(cluster, cluster.nodeA));
    it("runs several monitors, and ends each with its reader", () => expectMonitors(cluster, cluster.nodeA));
    it("reports a node that does not answer", () => expectSilentNodeReported(cluster, cluster.nodeB));

    it("does not ask a node whose kubelet has never reported", async () => {
      const node = JSON.stringify({ apiVersion: "v1", kind: "Node", metadata: { name: "absent" } });
      await cluster.spawn("kubectl", "create", "--filename=-").output(node);
      const { code, checks } = await doctor(cluster, "--node=absent");
      await cluster.kubectl("delete", "node/absent");
      expect(code).toBe(1);
      expect(checks).toMatchObject([{ check: "node", remedy: expect.stringContaining("does not report") }]);
    });

    it("does not clean a node whose agent runs", async () => {
      expect(await plugin(cluster, "cleanup", "--node=node-a").ended).toMatchObject({
        code: 1,
        stderr: expect.stringContaining("agent is running"),
      });
    });

    it("finds a node that the chart has left, and prints the label that hands it back", async () => {
      const onlyA = "--set=nodeSelector.kubernetes\\.io/hostname=node-a";
      await cluster.helm("upgrade", "fairlead", chart, NAMESPACE, "--reuse-values", onlyA, ...WAIT);
      await agentsAre(1);
      await cluster.kubectl("rollout", "status", NAMESPACE, "daemonset/fairlead", "--timeout=120s");
      const command = await expectOrphanFound(cluster, cluster.nodeB);
      expect(command.join(" ")).toBe("kubectl label node node-b fairlead/hand-back=true");
      await cluster.spawn(...command).output();
      await expectHandBackShown(cluster, cluster.nodeB, "waiting");
    });

    it("finds it with no chart too, and prints the command that cleans it", async () => {
      const { nodeB } = cluster;
      const ids = await objectsOf(nodeB);
      await cluster.helm("uninstall", "fairlead", NAMESPACE, ...WAIT);
      await agentsAre(0);
      const command = await expectOrphanFound(cluster, nodeB, IMAGE, "--node=node-b");
      expect(command.join(" ")).toBe(`kubectl fairlead cleanup --node node-b ${IMAGE}`);
      expect(await leftOn(nodeB, ids)).not.toEqual([]);
      expect(await plugin(cluster, ...command.slice(2)).output()).toMatch(
        /^node-b: +Nothing of Fairlead is left/,
      );
      await expect.poll(() => leftOn(nodeB, ids), { timeout: 15_000 }).toEqual([]);
      expect(await leftBehind(cluster)).toEqual([]);
    });

    it("works with the release's agent, and with the state that it leaves", () =>
      expectReleaseUnderstood(cluster, cluster.nodeB));

    it("shows the nodes that the chart's value uninstall has cleaned", async () => {
      await cluster.helm("install", "fairlead", chart, NAMESPACE, VALUES, "--set=uninstall=true");
      await cluster.kubectl("rollout", "status", NAMESPACE, "daemonset/fairlead", "--timeout=120s");
      const cleaned = { state: "uninstalled", error: null };
      expect(await statusOf(cluster)).toMatchObject({ code: 1, rows: [cleaned, cleaned] });
    });
  });
});
