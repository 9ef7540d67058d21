import { posix } from "node:path";
import { type Cell, heading, print, table } from "../cli/output.ts";
import { notChecked } from "../doctor/finding.ts";
import { HAND_BACK_LABEL } from "../model/records.ts";
import { isHandingBack } from "./agent-pod.ts";
import { type Cluster, type ClusterNode, readCluster } from "./cluster.ts";
import { askEach, nodeList } from "./each-node.ts";
import { type Check, type GroupedCheck, grouped } from "./findings.ts";
import { checkHandBackLabel } from "./hand-back-label.ts";
import { failure, flagsFrom, parseAnswer } from "./kubectl.ts";
import { NODE_ROOT } from "./pod-manifests.ts";
import { type PodFlags, PrivilegedPods } from "./privileged-pods.ts";
import { commandLine, exitWith, printAsJson } from "./terminal.ts";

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
  const command = ["exec", ...container, "--", "fairlead", "doctor", ...own];
  const outcome = await cluster.kubectl.run(command, { seconds: flags.timeout });
  if (outcome.code !== 0 && outcome.code !== FATAL_STATUS) throw failure(outcome);
  return parseAnswer<{ checks: Check[] }>(outcome.stdout.replaceAll(NODE_ROOT, "")).checks;
}

function render(checks: readonly GroupedCheck[], total: number): string {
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

export async function doctor(flags: DoctorFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const pods = new PrivilegedPods(cluster, flags, flags.timeout);
  const replies = await askEach(cluster.nodes, flags.parallel, (node) =>
    pods.on(node, (container) => examine(cluster, container, flags)),
  );
  const checks = grouped(
    replies.flatMap(({ node, value, error }) =>
      [
        ...(value ?? [{ check: "node", ...notChecked("No check ran.", error ?? "") }]),
        ...checkHandBackLabel(node),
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
  const fatal = checks.some(({ result }) => result === "fatal");
  if (fatal) exitWith(FATAL_STATUS);
  else if (replies.every(({ error }) => error !== null)) exitWith(1);
  await (flags.output === "json" ? printAsJson({ fatal, checks }) : print(render(checks, replies.length)));
}
