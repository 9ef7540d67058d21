/** `kubectl fairlead migrate`: moves nodes from kube-proxy, or back, in batches that double in size. */
import type { V1DaemonSet } from "@kubernetes/client-node";
import { line, print } from "../../commands/shared/output.ts";
import { Fault } from "../../fault.ts";
import { firstFew } from "../../model/text.ts";
import { isHandingBack, isReadyAgent, isUninstalling } from "../agent-pod.ts";
import { type Cluster, type ClusterNode, readCluster } from "../cluster.ts";
import { type DoctorFlags, examineNodes, renderChecks } from "../doctor.ts";
import { chooseImage } from "../image.ts";
import { heedsLabel, KUBE_PROXY_LABEL, makeHeedLabel, readKubeProxy } from "../kube-proxy.ts";
import { PrivilegedPods } from "../privileged-pods.ts";
import { printAsJson } from "../terminal.ts";
import { drainSeconds, type MoveParts, NodeMove } from "./node-move.ts";
import { sampleServices } from "./service-check.ts";

export interface MigrateFlags extends DoctorFlags {
  readonly back?: true;
  readonly dryRun?: true;
  readonly stepTimeout: number;
}

const CANARY_LABEL = "fairlead/canary";
/** A move waits for no more steps than this, with its way back. */
const STEPS = 8;
/** What the move itself mends. */
const MENDED_CHECKS: readonly string[] = ["served", "hand-back", "kube-proxy", "kube-proxy-rules"];

const tell = (text: string): unknown => process.stderr.write(line(text));

export function inBatches<T>(items: readonly T[], largest: number): T[][] {
  const batches: T[][] = [];
  for (let start = 0, size = 1; start < items.length; start += size, size = Math.min(2 * size, largest))
    batches.push(items.slice(start, start + size));
  return batches;
}

function requireChart({ daemonSets }: Cluster, back: boolean): void {
  const templates = daemonSets.flatMap(({ spec }) => spec?.template ?? []);
  if (templates.length === 0) throw new Fault("Fairlead is not installed. Run helm install first.");
  if (templates.some(isUninstalling))
    throw new Fault("The release has the value uninstall. Set it to false first.");
  if (!back && templates.every(isHandingBack))
    throw new Fault("The release has the value handBack. Set it to false first.");
}

function canaryLabels(daemonSets: readonly V1DaemonSet[]): string[] {
  const terms = daemonSets.flatMap(
    ({ spec }) =>
      spec?.template.spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution
        ?.nodeSelectorTerms ?? [],
  );
  const found = terms.flatMap((term) => term.matchExpressions ?? []).find(({ key }) => key === CANARY_LABEL);
  return found?.operator === "In" ? [`${CANARY_LABEL}=${found.values?.[0]}`] : [];
}

async function runDoctor(cluster: Cluster, flags: MigrateFlags): Promise<void> {
  const checks = (await examineNodes(cluster, flags)).filter(({ check }) => !MENDED_CHECKS.includes(check));
  const shown = checks.filter(({ result }) => result !== "ok");
  if (shown.length > 0) process.stderr.write(renderChecks(shown, cluster.nodes.length));
  // Settings that could not be compared may differ.
  const stopping = checks.filter(
    ({ check, result }) =>
      result === "fatal" || check === "node" || (check === "kube-proxy-settings" && result === "not checked"),
  );
  const nodes = [...new Set(stopping.flatMap((check) => check.nodes))];
  if (nodes.length > 0)
    throw new Fault(
      `No node was moved, since doctor does not pass on ${firstFew(nodes)}. Mend that, or name other nodes with --node.`,
    );
}

/** An earlier run's labels must not take kube-proxy from a node, by the patch or by having outlived an agent. */
async function prepareKubeProxy(cluster: Cluster, kubeProxy: V1DaemonSet, dryRun: boolean): Promise<void> {
  const { kubectl, allNodes } = cluster;
  const heeds = heedsLabel(kubeProxy);
  const stale = (heeds ? cluster.nodes : allNodes)
    .filter(({ labels, pod }) => labels[KUBE_PROXY_LABEL] === "off" && !(heeds && pod && isReadyAgent(pod)))
    .map(({ name }) => name);
  if (stale.length > 0) {
    tell(
      `${dryRun ? "Would remove" : "Removing"} an earlier label ${KUBE_PROXY_LABEL}=off from ${firstFew(stale)}.`,
    );
    if (!dryRun) await kubectl.text(["label", "nodes", ...stale, `${KUBE_PROXY_LABEL}-`]);
  }
  if (heeds) return;
  tell(
    `${dryRun ? "Would patch" : "Patching"} the DaemonSet kube-proxy to keep off nodes with the label ${KUBE_PROXY_LABEL}=off.`,
  );
  if (!dryRun) await makeHeedLabel(kubectl);
}

async function mover(cluster: Cluster, flags: MigrateFlags): Promise<(node: ClusterNode) => Promise<number>> {
  const containers = cluster.daemonSets.flatMap(({ spec }) => spec?.template.spec?.containers ?? []);
  const parts: MoveParts = {
    ...flags,
    cluster,
    services: await sampleServices(cluster.kubectl),
    chartArgs: containers.flatMap(({ args }) => args ?? []),
    canaryLabels: canaryLabels(cluster.daemonSets),
    say: (node, text) => tell(`${node}: ${text}`),
  };
  const seconds = STEPS * flags.stepTimeout + drainSeconds(parts.chartArgs);
  // The first batches are smaller than --parallel.
  const pods = new PrivilegedPods(
    cluster,
    { ...flags, parallel: 1 },
    await chooseImage(cluster, flags),
    seconds,
  );
  return (node) =>
    pods.on(node, (container) =>
      new NodeMove(parts, node)[flags.back ? "toKubeProxy" : "toFairlead"](container),
    );
}

async function moveAll(
  cluster: Cluster,
  batches: readonly ClusterNode[][],
  flags: MigrateFlags,
): Promise<void> {
  const move = await mover(cluster, flags);
  let done = 0;
  for (const batch of batches) {
    tell(`Moving ${firstFew(batch.map(({ name }) => name))}.`);
    const failures: string[] = [];
    const one = async (node: ClusterNode): Promise<void> => {
      try {
        const checked = await move(node);
        tell(
          `${node.name}: Moved, and ${checked} Services answer as before. ${++done} of ${cluster.nodes.length} nodes done.`,
        );
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
        failures.push(`${node.name}: ${error.message}`);
      }
    };
    await Promise.all(batch.map(one));
    if (failures.length > 0)
      throw new Fault(`Stopped after ${done} of ${cluster.nodes.length} nodes. ${failures.join(" ")}`);
  }
}

export async function migrate(flags: MigrateFlags): Promise<void> {
  const { back = false, dryRun = false } = flags;
  const whole = await readCluster(flags);
  const cluster = { ...whole, nodes: whole.nodes.filter(({ isLinux }) => isLinux || flags.node) };
  requireChart(cluster, back);
  const kubeProxy = await readKubeProxy(cluster.kubectl);
  if (!back) {
    await runDoctor(cluster, flags);
    await prepareKubeProxy(cluster, kubeProxy, dryRun);
  }
  const batches = inBatches(cluster.nodes, flags.parallel);
  if (!dryRun) await moveAll(cluster, batches, flags);
  const [to, names] = [
    back ? "kube-proxy" : "Fairlead",
    batches.map((batch) => batch.map(({ name }) => name)),
  ];
  if (flags.output === "json") return printAsJson({ to, dryRun, batches: names });
  if (dryRun) return print(names.map((batch) => line(`Would move to ${to}: ${batch.join(", ")}`)).join(""));
  const next = back && !flags.node ? " You can now run helm uninstall." : "";
  await print(line(`${to} serves ${firstFew(names.flat())}.${next}`));
}
