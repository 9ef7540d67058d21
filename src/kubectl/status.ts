import { type Cell, duration, heading, print, table } from "../commands/shared/output.ts";
import type { MapUse } from "../commands/shared/status.ts";
import type { Progress } from "../model/progress.ts";
import { containerOf, isHandingBack, isReady, isUninstalling, runningPod } from "./agent-pod.ts";
import { type ClusterFlags, type ClusterNode, isRunning, readCluster } from "./cluster.ts";
import { askEach, type Reply } from "./each-node.ts";
import { nodesWithKubeProxy } from "./kube-proxy.ts";
import { failure, type Kubectl, parseAnswer } from "./kubectl.ts";
import { readProgress } from "./progress.ts";
import { exitWith, printAsJson } from "./terminal.ts";
import { remedyFor, UNSERVED } from "./unserved.ts";

/** The fields of `fairlead status -o json` that the plugin shows. */
interface AgentStatus {
  readonly lastSync: string | null;
  readonly maps: readonly MapUse[];
  readonly drops: Readonly<Record<string, number>>;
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
  /** By a ready agent, a hand-back that waits, or kube-proxy. */
  readonly served: boolean;
  readonly remedy: string | null;
  readonly namespace: string | null;
  readonly pod: string | null;
  readonly image: string | null;
}

const NOTHING: Answer = { version: null, handBack: null, takeOver: null, status: null, error: null };
const VERSION_AND_STATUS = "fairlead --version && exec fairlead status --output=json";

async function ask(kubectl: Kubectl, node: ClusterNode, seconds: number): Promise<Answer> {
  const pod = runningPod(node);
  if (isUninstalling(pod)) return NOTHING;
  const [outcome, handBack, takeOver] = await Promise.all([
    kubectl.run(["exec", ...containerOf(pod), "--", "sh", "-c", VERSION_AND_STATUS], { seconds }),
    readProgress(kubectl, pod, "hand-back", seconds),
    readProgress(kubectl, pod, "take-over", seconds),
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
      error: isHandingBack(pod) && isReady(pod) ? null : failure(outcome).message,
    };
  }
  return { version, handBack, takeOver, status: parseAnswer<AgentStatus>(json), error: null };
}

function stateOf({ node: { pod, unreachable }, value }: Reply<Answer>): string {
  if (!pod) return "no agent";
  if (!unreachable && !isRunning(pod)) return "not running";
  if (!value) return "no answer";
  if (isUninstalling(pod)) return "uninstalled";
  if (isHandingBack(pod))
    return `hand-back: ${value.handBack?.state ?? (isReady(pod) ? "clean" : "starting")}`;
  return isReady(pod) ? "ready" : "not ready";
}

function hasAgent(reply: Reply<Answer>): boolean {
  return /^(ready|hand-back: (waiting|draining))$/.test(stateOf(reply));
}

function statusOf(reply: Reply<Answer>, hasKubeProxy: boolean): NodeStatus {
  const { name, pod, isLinux } = reply.node;
  const served = hasAgent(reply) || hasKubeProxy || !isLinux;
  return {
    node: name,
    state: stateOf(reply),
    served,
    remedy: served || stateOf(reply) === "no answer" ? null : `${UNSERVED} ${remedyFor(reply.node)}`,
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

function cellsOf({
  node,
  state,
  ready,
  version,
  status,
  handBack,
  takeOver,
  error,
  remedy,
}: NodeStatus): Cell[] {
  return [
    node,
    { text: state, style: ready ? "green" : "red" },
    version ?? "-",
    ...(status ? figures(status) : ["-", "-", "-"]),
    [handBack?.message, takeOver?.message, error, remedy].filter(Boolean).join(" "),
  ];
}

export async function status(flags: ClusterFlags): Promise<void> {
  const { kubectl, nodes } = await readCluster(flags);
  const replies = await askEach(nodes, flags.parallel, (node) => ask(kubectl, node, flags.timeout));
  const withKubeProxy = replies.every(hasAgent) ? new Set() : await nodesWithKubeProxy(kubectl);
  const statuses = replies.map((reply) => statusOf(reply, withKubeProxy.has(reply.node.name)));
  if (statuses.some(({ served }) => !served)) exitWith(1);
  if (flags.output === "json") return printAsJson(statuses);
  const titles = heading(["NODE", "STATE", "VERSION", "LAST SYNC", "FULLEST MAP", "DROPS", "NOTE"]);
  await print(table([titles, ...statuses.map(cellsOf)]));
}
