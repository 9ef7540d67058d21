import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { type EventView, eventLine, type Gap, hasFailed } from "../commands/monitor/line.ts";
import { qualified } from "../commands/shared/names.ts";
import { jsonLine, print, warn } from "../commands/shared/output.ts";
import { Fault } from "../fault.ts";
import { agentContainer } from "./agent-pod.ts";
import { type ClusterNode, readCluster } from "./cluster.ts";
import { failure, flagsFrom, parseAnswer } from "./kubectl.ts";
import { type PodAt, watchPodNames } from "./pod-names.ts";
import { type RelayFlags, stream } from "./relay.ts";

export interface MonitorFlags extends RelayFlags {
  readonly type?: readonly string[];
  readonly pod?: string;
  readonly failed?: true;
}

/** Each node takes a kubectl of its own, of some tens of megabytes. */
const MOST_NODES = 100;

/** Undefined if the filters leave it out. They are applied here, since an older agent lacks them. */
function lineOf(view: EventView | Gap, node: string, podAt: PodAt, flags: MonitorFlags): string | undefined {
  const json = flags.output === "json";
  if (view.type === "lost") return json ? jsonLine({ ...view, node }) : eventLine(view, node);
  const [clientPod, backendPod] = [
    podAt("clientPodUid" in view ? view.clientPodUid : view.client),
    podAt(view.backend),
  ];
  if (flags.failed && !hasFailed(view)) return undefined;
  if (flags.pod !== undefined && ![clientPod, backendPod].includes(qualified(flags.pod))) return undefined;
  if (json) return jsonLine({ ...view, node, clientPod, backendPod });
  return eventLine(
    { ...view, client: clientPod ?? view.client, backend: backendPod ?? view.backend } as EventView,
    node,
  );
}

export async function monitor(flags: MonitorFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const [{ kubectl }, nodes] = [cluster, cluster.nodes.filter(({ isLinux }) => isLinux)];
  if (nodes.length > Math.max(MOST_NODES, flags.parallel))
    throw new Fault(
      `This would run a kubectl for each of ${nodes.length} nodes. Name some with --node, or pass --parallel=${nodes.length}.`,
    );
  const podAt = await watchPodNames(kubectl);
  const { service, client, backend, type } = flags;
  const command = ["fairlead", "monitor", ...flagsFrom({ output: "json", service, client, backend, type })];
  const [starting, said] = [new Set(nodes), new Set<string>()];
  let listening = 0;

  const started = (node: ClusterNode): void => {
    if (starting.delete(node) && starting.size === 0 && listening > 0)
      process.stderr.write("Listening. Stop with Ctrl-C.\n");
  };
  const follow = async (node: ClusterNode): Promise<void> => {
    // What a node says before it listens is a warning, or else why it ends.
    const complaints: string[] = [];
    const complain = (line: string): void => {
      if (!line.startsWith("Listening")) return void complaints.push(line.replace(/^fairlead: /, ""));
      for (const warning of complaints.splice(0)) if (!said.has(warning) && said.add(warning)) warn(warning);
      listening++;
      started(node);
    };
    const read = async (input: Readable): Promise<void> => {
      for await (const text of createInterface({ input }))
        await print(lineOf(parseAnswer(text), node.name, podAt, flags) ?? "");
    };
    const code = await stream(kubectl, agentContainer(node), command, flags.timeout, { read, complain });
    throw failure({
      code,
      stderr: complaints.join("\n") || "The monitor has ended, as when the agent is replaced.",
    });
  };
  const ends = nodes.map((node) =>
    follow(node).catch((error) => {
      if (!(error instanceof Fault) || nodes.length === 1) throw error;
      warn(`${node.name} is left out: ${error.message}`);
      started(node);
    }),
  );
  await Promise.all(ends);
  throw new Fault("No node is left to monitor.");
}
