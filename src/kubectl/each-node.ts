import { Fault } from "../fault.ts";
import { firstFew } from "../model/text.ts";
import type { ClusterNode } from "./cluster.ts";
import { endProgress, showProgress } from "./terminal.ts";

export type Reply<T> = { readonly node: ClusterNode } & (
  | { readonly value: T; readonly error: null }
  | { readonly value: null; readonly error: string }
);

/** Asks at most `parallel` nodes at once. One node's failure is its reply, and stops no other. */
export async function askEach<T>(
  nodes: readonly ClusterNode[],
  parallel: number,
  ask: (node: ClusterNode) => Promise<T>,
  { quiet = false }: { quiet?: boolean } = {},
): Promise<Reply<T>[]> {
  const replies: Reply<T>[] = [];
  const waiting = new Set<string>();
  const queue = nodes.entries();
  let done = 0;
  const report = (): void => {
    if (!quiet) showProgress(`${done} of ${nodes.length} nodes done. Waiting for ${firstFew([...waiting])}.`);
  };
  const work = async (): Promise<void> => {
    for (const [index, node] of queue) {
      waiting.add(node.name);
      try {
        replies[index] = { node, value: await ask(node), error: null };
      } catch (error) {
        if (!(error instanceof Fault)) throw error;
        replies[index] = { node, value: null, error: error.message };
      }
      waiting.delete(node.name);
      done++;
    }
  };
  const workers = Array.from({ length: Math.min(parallel, nodes.length) }, work);
  const timer = setInterval(report, process.stderr.isTTY ? 200 : 5000);
  try {
    if (workers.length > 0) report();
    await Promise.all(workers);
  } finally {
    clearInterval(timer);
    endProgress();
  }
  return replies;
}

/** Groups items with equal keys, in the order in which the keys first appear. */
export function groupBy<T>(items: readonly T[], keyOf: (item: T) => unknown): [T, ...T[]][] {
  const groups = new Map<string, [T, ...T[]]>();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return [...groups.values()];
}

export function nodeList(names: readonly string[], total: number): string {
  return names.length === total && total > 1 ? `all ${total}` : firstFew(names);
}
