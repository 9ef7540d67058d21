import { type ChildProcessWithoutNullStreams, spawn, spawnSync } from "node:child_process";
import { codeOf, Fault } from "../fault.ts";

export interface ConnectionFlags {
  readonly kubeconfig?: string;
  readonly context?: string;
}

export interface Outcome {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export interface CallOptions {
  readonly seconds?: number;
  readonly input?: string;
}

const API_SECONDS = 60;

export function noAnswer(seconds: number): Fault {
  return new Fault(`No answer within ${seconds}s. Check the node and its kubelet, or raise --timeout.`);
}

/** Leaves out kubectl's log lines and its note of the remote exit status. */
export function complaints(stderr: string): string[] {
  return stderr
    .split(/\r?\n/)
    .filter((line) => line.trim() !== "" && !/^([EIW]\d{4} |command terminated with exit code)/.test(line));
}

export function failure({ code, stderr }: Pick<Outcome, "code" | "stderr">): Fault {
  const lines = complaints(stderr).map((line) => line.replace(/^(fairlead|error): /, ""));
  return new Fault(lines.join(" ") || `The command ended with status ${code ?? "unknown"}, and no message.`);
}

/** The user's own kubectl, so that kubeconfigs, credential plugins and proxies work as they do there. */
export class Kubectl {
  readonly flags: readonly string[];
  readonly #running = new Set<ChildProcessWithoutNullStreams>();

  constructor({ kubeconfig, context }: ConnectionFlags) {
    this.flags = flagsFrom({ kubeconfig, context });
    process.once("exit", () => {
      for (const child of this.#running) child.kill("SIGKILL");
    });
  }

  start(args: readonly string[]): { child: ChildProcessWithoutNullStreams; ended: Promise<number | null> } {
    const child = spawn("kubectl", [...this.flags, ...args]);
    this.#running.add(child);
    // A kubectl that ends without reading its input says why through its status.
    child.stdin.on("error", () => {});
    const ended = new Promise<number | null>((resolve, reject) => {
      child.on("close", resolve).on("error", (error) => {
        reject(new Fault(`kubectl did not start (${codeOf(error)}). Install it, and put it on PATH.`));
      });
    });
    return { child, ended: ended.finally(() => this.#running.delete(child)) };
  }

  /** Throws only if kubectl does not start or does not end in time. */
  async run(args: readonly string[], { seconds, input }: CallOptions = {}): Promise<Outcome> {
    const { child, ended } = this.start(args);
    const output = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"] as const)
      child[name].setEncoding("utf8").on("data", (text: string) => {
        output[name] += text;
      });
    child.stdin.end(input);
    let timer: NodeJS.Timeout | undefined;
    const late = new Promise<never>((_, reject) => {
      const silent = new Fault(
        `The API server gave no answer within ${API_SECONDS}s. Try \`kubectl get nodes\`.`,
      );
      timer = setTimeout(() => reject(seconds ? noAnswer(seconds) : silent), 1000 * (seconds ?? API_SECONDS));
    });
    try {
      const code = await Promise.race([ended, late]);
      return { code, ...output };
    } finally {
      clearTimeout(timer);
      child.kill("SIGKILL");
    }
  }

  async text(args: readonly string[], options?: CallOptions): Promise<string> {
    const outcome = await this.run(args, options);
    if (outcome.code !== 0) throw failure(outcome);
    return outcome.stdout;
  }

  async json<T>(args: readonly string[], options?: CallOptions): Promise<T> {
    return parseAnswer<T>(await this.text([...args, "--output=json"], options));
  }

  /** For when the process is exiting, and its event loop no longer runs. */
  runBlocking(args: readonly string[]): boolean {
    return spawnSync("kubectl", [...this.flags, ...args], { stdio: "ignore", timeout: 15_000 }).status === 0;
  }
}

export function parseAnswer<T>(text: string): T {
  try {
    return JSON.parse(text) as T;
  } catch {
    throw new Fault("The answer was cut short, or is not JSON. Try again.");
  }
}

/** Each value is joined to its flag, so that none can be taken for another flag. */
export function flagsFrom(
  values: Readonly<Record<string, string | readonly string[] | true | undefined>>,
): string[] {
  return Object.entries(values).flatMap(([name, value]) =>
    value === true ? [`--${name}`] : [value ?? []].flat().map((each) => `--${name}=${each}`),
  );
}
