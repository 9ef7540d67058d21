import type { V1Pod } from "@kubernetes/client-node";
import { type Cell, duration, heading, print, table } from "../cli/output.ts";
import { Fault } from "../fault.ts";
import type { MapUse } from "../inspect/status.ts";
import { containerOf, isHandingBack, isReady, isUninstalling, runningPod } from "./agent-pod.ts";
import { type ClusterFlags, type ClusterNode, isRunning, readCluster } from "./cluster.ts";
import { askEach, type Reply } from "./each-node.ts";
import { failure, type Kubectl, parseAnswer } from "./kubectl.ts";
import { printAsJson } from "./terminal.ts";

/** The fields of `fairlead status -o json` that every release has. */
interface AgentStatus {
  readonly lastSync: string | null;
  readonly maps: readonly MapUse[];
  readonly drops: Readonly<Record<string, number>>;
}

/** How far a take-over or hand-back has come. */
interface Progress {
  readonly state: string;
  readonly message: string;
}

interface Answer {
  readonly version: string | null;
  readonly handBack: Progress | null;
  readonly takeOver: Progress | null;
  readonly status: AgentStatus | null;
  readonly error: string | null;
}

interface NodeStatus extends Answer {
  readonly node: string;
  readonly state: string;
  readonly ready: boolean;
  readonly namespace: string | null;
  readonly pod: string | null;
  readonly image: string | null;
}

const NOTHING: Answer = { version: null, handBack: null, takeOver: null, status: null, error: null };
const VERSION_AND_STATUS = "fairlead --version && exec fairlead status --output=json";

/** The field that each container's log lines have. */
const FIELDS = { "hand-back": "handBack", "take-over": "takeOver" } as const;

function lastProgress(log: string, field: string): Progress | null {
  for (const line of log.split("\n").reverse()) {
    if (!line.includes(`"${field}"`)) continue;
    try {
      const { [field]: state, msg } = JSON.parse(line);
      if (typeof state === "string") return { state, message: String(msg ?? "") };
    } catch {
      // A crash writes lines that are not JSON.
    }
  }
  return null;
}

async function readProgress(
  kubectl: Kubectl,
  pod: V1Pod,
  container: keyof typeof FIELDS,
  seconds: number,
): Promise<Progress | null> {
  if (!pod.spec?.containers.some(({ name }) => name === container)) return null;
  const read = async (lines: number): Promise<Progress | null> =>
    lastProgress(
      await kubectl.text(["logs", `--tail=${lines}`, ...containerOf(pod, container)], { seconds }),
      FIELDS[container],
    );
  return (await read(100)) ?? read(-1);
}

async function ask(kubectl: Kubectl, node: ClusterNode, seconds: number): Promise<Answer> {
  const pod = runningPod(node);
  if (isUninstalling(pod)) return NOTHING;
  const [outcome, handBack, takeOver] = await Promise.all([
    kubectl.run(["exec", ...containerOf(pod), "--", "sh", "-c", VERSION_AND_STATUS], { seconds }),
    readProgress(kubectl, pod, "hand-back", seconds),
    // A container that has not started has no log, and the agent's figures are still worth having.
    readProgress(kubectl, pod, "take-over", seconds).catch(() => null),
  ]);
  const [, version, json = ""] = /^(.+)\n([\s\S]*)/.exec(outcome.stdout) ?? [];
  if (version === undefined) throw failure(outcome);
  if (outcome.code !== 0) {
    // A clean node has no state to show.
    return {
      version,
      handBack,
      takeOver,
      status: null,
      error: handBack?.state === "clean" ? null : failure(outcome).message,
    };
  }
  const status = parseAnswer<AgentStatus | null>(json);
  if (!Array.isArray(status?.maps) || !status.drops)
    throw new Fault(
      `The status of version ${version} is not in a form that this plugin knows. Update the plugin.`,
    );
  return { version, handBack, takeOver, status, error: null };
}

function stateOf({ node: { pod, unreachable }, value }: Reply<Answer>): string {
  if (!pod) return "no agent";
  if (!unreachable && !isRunning(pod)) return "not running";
  if (!value) return "no answer";
  if (isUninstalling(pod)) return "uninstalled";
  if (isHandingBack(pod)) return `hand-back: ${value.handBack?.state ?? "starting"}`;
  return isReady(pod) ? "ready" : "not ready";
}

function statusOf(reply: Reply<Answer>): NodeStatus {
  const { name, pod } = reply.node;
  return {
    node: name,
    state: stateOf(reply),
    ready: reply.value !== null && pod !== undefined && isReady(pod),
    namespace: pod?.metadata?.namespace ?? null,
    pod: pod?.metadata?.name ?? null,
    image: pod?.spec?.containers[0]?.image ?? null,
    ...(reply.value ?? { ...NOTHING, error: reply.error }),
  };
}

function figures({ lastSync, maps, drops }: AgentStatus): Cell[] {
  const use = ({ entries, maxEntries }: MapUse): number => entries / maxEntries;
  const [fullest] = maps.toSorted((a, b) => use(b) - use(a));
  const reasons = Object.entries(drops).sort(([, a], [, b]) => b - a);
  const dropped = reasons.reduce((sum, [, count]) => sum + count, 0);
  return [
    lastSync ? `${duration(Math.max(0, Date.now() - Date.parse(lastSync)) / 1000)} ago` : "never",
    fullest ? `${Math.floor(100 * use(fullest))}% ${fullest.name}` : "-",
    dropped > 0 ? `${dropped} (most: ${reasons[0]?.[0]})` : 0,
  ];
}

function cellsOf({ node, state, ready, version, status, handBack, takeOver, error }: NodeStatus): Cell[] {
  return [
    node,
    { text: state, style: ready ? "green" : "red" },
    version ?? "-",
    ...(status ? figures(status) : ["-", "-", "-"]),
    [handBack?.message, takeOver?.message, error].filter(Boolean).join(" "),
  ];
}

export async function status(flags: ClusterFlags): Promise<void> {
  const { kubectl, nodes } = await readCluster(flags);
  const replies = await askEach(nodes, flags.parallel, (node) => ask(kubectl, node, flags.timeout));
  const statuses = replies.map(statusOf);
  if (flags.output === "json") return printAsJson(statuses);
  const titles = heading(["NODE", "STATE", "VERSION", "LAST SYNC", "FULLEST MAP", "DROPS", "NOTE"]);
  await print(table([titles, ...statuses.map(cellsOf)]));
}
