/** Fairlead's pods, as kubectl shows them. */
import { setTimeout as sleep } from "node:timers/promises";
import type { BaseCluster } from "../kubelet/base-cluster.ts";
import type { KubeletNode } from "../kubelet/node.ts";
import { until } from "../wait.ts";

const SYSTEM = "--namespace=kube-system";

export interface PodState {
  readonly name: string;
  readonly ready: boolean;
  readonly deleted: boolean;
  /** Those that have passed their startup probe. */
  readonly started: readonly string[];
  readonly restarts: number;
}

interface Pod {
  metadata: { name: string; deletionTimestamp?: string };
  status: {
    conditions?: { type: string; status: string }[];
    containerStatuses?: { name: string; started?: boolean; restartCount: number }[];
  };
}

export interface LogLine {
  readonly state: string;
  readonly msg: string;
  /** As `Date.now` gives it. */
  readonly at: number;
}

/** Leaves a pause between calls of kubectl, each of which costs much CPU time. */
export function untilSeen<T>(what: string, check: () => Promise<T>): ReturnType<typeof until<T>> {
  return until(what, async () => (await check()) || sleep(500, false as T), 120_000);
}

export async function podsOn(cluster: BaseCluster, node: KubeletNode): Promise<PodState[]> {
  const filter = [
    "--selector=app.kubernetes.io/name=fairlead",
    `--field-selector=spec.nodeName=${node.name}`,
  ];
  const { items }: { items: Pod[] } = JSON.parse(
    await cluster.kubectl("get", "pods", SYSTEM, ...filter, "-o=json"),
  );
  return items.map(({ metadata, status: { conditions = [], containerStatuses = [] } }) => ({
    name: metadata.name,
    ready: conditions.some(({ type, status }) => type === "Ready" && status === "True"),
    deleted: metadata.deletionTimestamp !== undefined,
    started: containerStatuses.filter(({ started }) => started).map(({ name }) => name),
    restarts: containerStatuses.reduce((sum, { restartCount }) => sum + restartCount, 0),
  }));
}

/** Waits until the node has one pod of ours, in which that container has started. */
export function podWith(cluster: BaseCluster, node: KubeletNode, container: string): Promise<PodState> {
  return untilSeen(`the container ${container} on ${node.name}`, async () => {
    const [pod, ...more] = await podsOn(cluster, node);
    return more.length === 0 && !pod?.deleted && pod?.started.includes(container) && pod;
  });
}

const FIELDS = { "take-over": "takeOver", "hand-back": "handBack" };
export type Migration = keyof typeof FIELDS;

/** The lines in which that container has logged its state. */
export async function progressOf(
  cluster: BaseCluster,
  node: KubeletNode,
  container: Migration,
): Promise<LogLine[]> {
  const { name } = await podWith(cluster, node, container);
  const log = await cluster.kubectl("logs", SYSTEM, name, `--container=${container}`, "--timestamps");
  return [...log.matchAll(/^(\S+) (\{.*)$/gm)].flatMap(([, time = "", json = ""]) => {
    const { [FIELDS[container]]: state, msg } = JSON.parse(json);
    return state ? [{ state, msg, at: Date.parse(time) }] : [];
  });
}
