import { posix } from "node:path";
import { type Cell, heading, print, table } from "../commands/shared/output.ts";
import { fatal, notChecked, warning } from "../model/finding.ts";
import { HAND_BACK_LABEL } from "../model/records.ts";
import { isHandingBack, isReady, isReadyAgent, isUninstalling, troubleOf } from "./agent-pod.ts";
import { type Cluster, type ClusterNode, isRunning, readCluster } from "./cluster.ts";
import { askEach, nodeList } from "./each-node.ts";
import { type Check, type GroupedCheck, grouped } from "./findings.ts";
import { chooseImage } from "./image.ts";
import { failure, flagsFrom, parseAnswer } from "./kubectl.ts";
import { NODE_ROOT } from "./pod-manifests.ts";
import { type PodFlags, PrivilegedPods } from "./privileged-pods.ts";
import { commandLine, exitWith, printAsJson } from "./terminal.ts";
import { isHandedBack, remedyFor, UNSERVED } from "./unserved.ts";

export interface DoctorFlags extends PodFlags {
  readonly cniConfDir: string;
  readonly socketLb?: string;
}

const FATAL_STATUS = 2;
const STYLES = { ok: "green", "not checked": "dim", warning: "yellow", fatal: "red" } as const;

/** The command that takes Fairlead off a node which has its programs and no agent. */
function cleaning({ kubectl, daemonSets }: Cluster, { name, pod }: ClusterNode, flags: DoctorFlags): string {
  const { namespace, image, imagePullSecret } = flags;
  const mend = pod
    ? `Its pod ${pod.metadata?.name} may be starting or failing, so read that log first. `
    : "";
  // The label means nothing to a chart that is from before hand-backs, or is being uninstalled.
  if (daemonSets.some(({ spec }) => spec && isHandingBack(spec.template))) {
    const label = ["kubectl", "label", "node", name, `${HAND_BACK_LABEL}=true`, ...kubectl.flags];
    return `${mend}To clean the node once kube-proxy serves there, run: ${commandLine(label)}`;
  }
  const same = flagsFrom({ namespace, image, "image-pull-secret": imagePullSecret });
  const cleanup = ["kubectl", "fairlead", "cleanup", "--node", name, ...same, ...kubectl.flags];
  return `${mend}Start kube-proxy on the node, and then run: ${commandLine(cleanup)}`;
}

async function examine(cluster: Cluster, container: string[], flags: DoctorFlags): Promise<Check[]> {
  const cniConfDir = posix.join(NODE_ROOT, posix.resolve("/", flags.cniConfDir));
  const own = flagsFrom({ output: "json", "cni-conf-dir": cniConfDir, "socket-lb": flags.socketLb });
  // In the environment, which the doctor of an older image ignores.
  const args = cluster.daemonSets[0]?.spec?.template.spec?.containers[0]?.args;
  const env = args ? ["env", `FAIRLEAD_AGENT_ARGS=${JSON.stringify(args)}`] : [];
  const command = ["exec", ...container, "--", ...env, "fairlead", "doctor", ...own];
  const outcome = await cluster.kubectl.run(command, { seconds: flags.timeout });
  if (outcome.code !== 0 && outcome.code !== FATAL_STATUS) throw failure(outcome);
  return parseAnswer<{ checks: Check[] }>(outcome.stdout.replaceAll(NODE_ROOT, "")).checks;
}

/** What only the cluster knows of a node. `own` is what the node has found. */
function clusterChecks({ daemonSets }: Cluster, node: ClusterNode, own: readonly Check[]): Check[] {
  const { pod } = node;
  const checks: Check[] = [];
  const trouble = pod && troubleOf(pod);
  if (trouble)
    checks.push({
      check: "pod",
      ...fatal(`Fairlead's pod has ${trouble.text}.`, "Correct the release's values, or run helm rollback."),
    });
  // The label outlives an uninstall.
  if (isHandedBack(node)) {
    const detail = `The node has the label ${HAND_BACK_LABEL}, so it gets no agent and needs kube-proxy.`;
    checks.push({
      check: "hand-back",
      ...warning(detail, "To move it to Fairlead, run: kubectl fairlead migrate"),
    });
  }
  const passes = (name: string): boolean =>
    own.some(({ check, result }) => check === name && result === "ok");
  const installed = daemonSets.some(({ spec }) => spec && !isUninstalling(spec.template));
  const served = pod && (isReadyAgent(pod) || (isHandingBack(pod) && !isReady(pod) && isRunning(pod)));
  // The check kube-proxy passes where none runs.
  if (installed && !served && passes("kube-proxy"))
    checks.push({ check: "served", ...fatal(UNSERVED, remedyFor(node)) });
  return checks;
}

export function renderChecks(checks: readonly GroupedCheck[], total: number): string {
  const rows = checks.flatMap(({ check, result, detail, remedy, nodes, variants }): Cell[][] => [
    [
      check,
      { text: result, style: STYLES[result] },
      nodeList(nodes, total),
      Object.keys(variants).length > 0 ? `${detail} (as on ${nodes[0]})` : detail,
    ],
    ...(remedy ? [["", "", "", `> ${remedy}`]] : []),
  ]);
  const count = (wanted: string): number => checks.filter(({ result }) => result === wanted).length;
  const summary = `Nodes: ${total}. Fatal: ${count("fatal")}. Warnings: ${count("warning")}. Not checked: ${count("not checked")}.`;
  return `${table([heading(["CHECK", "RESULT", "NODES", "DETAIL"]), ...rows])}\n${summary}\n`;
}

export async function examineNodes(cluster: Cluster, flags: DoctorFlags): Promise<GroupedCheck[]> {
  const pods = new PrivilegedPods(cluster, flags, await chooseImage(cluster, flags), flags.timeout);
  const replies = await askEach(cluster.nodes, flags.parallel, (node) =>
    pods.on(node, (container) => examine(cluster, container, flags)),
  );
  return grouped(
    replies.flatMap(({ node, value, error }) =>
      [
        ...(value ?? [{ check: "node", ...notChecked("No check ran.", error ?? "") }]),
        ...clusterChecks(cluster, node, value ?? []),
      ].map((finding) => {
        const orphaned = finding.check === "agent" && finding.detail.startsWith("The agent is not running");
        return {
          ...finding,
          node: node.name,
          remedy: orphaned ? cleaning(cluster, node, flags) : finding.remedy,
        };
      }),
    ),
  );
}

export async function doctor(flags: DoctorFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const checks = await examineNodes(cluster, flags);
  const isFatal = checks.some(({ result }) => result === "fatal");
  const silent = checks.flatMap(({ check, nodes }) => (check === "node" ? nodes : []));
  if (isFatal) exitWith(FATAL_STATUS);
  else if (silent.length === cluster.nodes.length) exitWith(1);
  await (flags.output === "json"
    ? printAsJson({ fatal: isFatal, checks })
    : print(renderChecks(checks, cluster.nodes.length)));
}
