import { print } from "../commands/shared/output.ts";
import { agentContainer } from "./agent-pod.ts";
import { type ClusterFlags, onlyNode, readCluster } from "./cluster.ts";
import { complaints, failure, flagsFrom, type Kubectl, noAnswer } from "./kubectl.ts";
import { printable } from "./terminal.ts";

export interface RelayFlags extends ClusterFlags {
  readonly service?: string;
  readonly client?: string;
  readonly backend?: string;
  readonly type?: readonly string[];
}

/**
 * Runs its arguments until they end or the input closes. When `kubectl exec` is broken off, the runtime
 * closes the command's input and sends no signal, and a command that is blocked in a write would stay for good.
 * `wait -n` will not do: it misses a command that has ended already.
 */
export const UNTIL_INPUT_CLOSES: string = `"$@" </dev/null & command=$!
exec 2>/dev/null
{ while read -r _; do :; done; kill -HUP $command; } <&0 >/dev/null & watcher=$!
wait $command; status=$?; kill -KILL $watcher; wait; exit $status`;

/** Runs a command in a container, and prints its output as it comes. The time limit is for its first word. */
export async function relay(
  kubectl: Kubectl,
  container: readonly string[],
  command: readonly string[],
  seconds: number,
): Promise<void> {
  const remote = ["bash", "-c", UNTIL_INPUT_CLOSES, "kubectl-fairlead", ...command];
  const { child, ended } = kubectl.start(["exec", "--stdin", ...container, "--", ...remote]);
  let late = false;
  const timer = setTimeout(() => {
    late = child.kill("SIGKILL");
  }, 1000 * seconds);
  let complained = false;
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    for (const line of complaints(text)) {
      clearTimeout(timer);
      complained = true;
      process.stderr.write(printable(`${line}\n`));
    }
  });
  const copy = async (): Promise<void> => {
    for await (const text of child.stdout.setEncoding("utf8")) {
      clearTimeout(timer);
      await print(printable(text));
    }
  };
  const [code] = await Promise.all([ended, copy()]).finally(() => clearTimeout(timer));
  if (late) throw noAnswer(seconds);
  if (code === 0) return;
  if (complained && code === 1) process.exit(1);
  throw failure({ code, stderr: "" });
}

/** Runs one of `fairlead`'s own commands in a node's agent. */
export async function inAgent(name: string, operand: string | undefined, flags: RelayFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const { output, service, client, backend, type } = flags;
  const words = [
    ...flagsFrom({ output, service, client, backend, type }),
    ...(operand ? ["--", operand] : []),
  ];
  await relay(
    cluster.kubectl,
    agentContainer(onlyNode(cluster)),
    ["fairlead", name, ...words],
    flags.timeout,
  );
}
