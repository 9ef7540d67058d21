import { fairlead } from "./agent.ts";
import type { Node } from "./network/node.ts";
import type { Process } from "./process.ts";

/** Starts a command of Fairlead's on a node, for that node's state. */
export function cli(node: Node, ...words: string[]): Process {
  return node.spawn([...fairlead, ...words, "--bpf-root", node.bpffs]);
}

export async function cliJson(node: Node, ...words: string[]) {
  return JSON.parse(await cli(node, ...words, "-o", "json").output());
}
