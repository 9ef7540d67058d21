import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { print, printable } from "../commands/shared/output.ts";
import { agentContainer } from "./agent-pod.ts";
import { type ClusterFlags, onlyNode, readCluster } from "./cluster.ts";
import { complaints, failure, flagsFrom, type Kubectl, noAnswer } from "./kubectl.ts";

export interface RelayFlags extends ClusterFlags {
  readonly service?: string;
  readonly client?: string;
  readonly backend?: string;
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

/** Runs a command in a container, and gives its exit status. The time limit is for its first word. */
export async function stream(
  kubectl: Kubectl,
  container: readonly string[],
  command: readonly string[],
  seconds: number,
  { read, complain }: { read(stdout: Readable): Promise<void>; complain(line: string): void },
): Promise<number | null> {
  const remote = ["bash", "-c", UNTIL_INPUT_CLOSES, "kubectl-fairlead", ...command];
  const { child, ended } = kubectl.start(["exec", "--stdin", ...container, "--", ...remote]);
  let late = false;
  const timer = setTimeout(() => {
    late = (child.stdout as Socket).bytesRead === 0 && child.kill("SIGKILL");
  }, 1000 * seconds);
  createInterface({ input: child.stderr }).on("line", (text) => {
    for (const line of complaints(text)) {
      clearTimeout(timer);
      complain(line);
    }
  });
  try {
    const [code] = await Promise.all([ended, read(child.stdout)]);
    if (late) throw noAnswer(seconds);
    return code;
  } finally {
    clearTimeout(timer);
    child.kill("SIGKILL");
  }
}

/** The same, and prints its output as it comes. */
export async function relay(
  kubectl: Kubectl,
  container: readonly string[],
  command: readonly string[],
  seconds: number,
): Promise<void> {
  let complained = false;
  const code = await stream(kubectl, container, command, seconds, {
    async read(stdout): Promise<void> {
      for await (const text of stdout.setEncoding("utf8")) await print(printable(text));
    },
    complain(line): void {
      complained = true;
      process.stderr.write(printable(`${line}\n`));
    },
  });
  if (code === 0) return;
  if (complained && code === 1) process.exit(1);
  throw failure({ code, stderr: "" });
}

/** Runs one of `fairlead`'s own commands in a node's agent. */
export async function inAgent(name: string, operand: string | undefined, flags: RelayFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const { output, service, client, backend } = flags;
  const words = [...flagsFrom({ output, service, client, backend }), ...(operand ? ["--", operand] : [])];
  await relay(
    cluster.kubectl,
    agentContainer(onlyNode(cluster)),
    ["fairlead", name, ...words],
    flags.timeout,
  );
}
