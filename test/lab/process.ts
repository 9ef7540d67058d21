import { type ChildProcess, spawn } from "node:child_process";

export interface Outcome {
  readonly code: number | null;
  readonly signal: NodeJS.Signals | null;
  readonly stdout: string;
  readonly stderr: string;
}

/** A child process whose output is kept. */
export class Process {
  stdout = "";
  stderr = "";
  running = true;
  readonly ended: Promise<Outcome>;

  constructor(readonly child: ChildProcess) {
    child.stdout?.setEncoding("utf8").on("data", (text) => {
      this.stdout += text;
    });
    child.stderr?.setEncoding("utf8").on("data", (text) => {
      this.stderr += text;
    });
    child.on("error", (error) => {
      this.stderr += `${error.message}\n`;
    });
    // A program that ends without reading its input reports that through its exit code.
    child.stdin?.on("error", () => {});
    this.ended = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        this.running = false;
        resolve({ code, signal, stdout: this.stdout, stderr: this.stderr });
      });
    });
  }

  /** Gives standard output, or throws unless the exit code is 0. */
  async output(input = ""): Promise<string> {
    this.child.stdin?.end(input);
    const { code, signal, stdout, stderr } = await this.ended;
    if (code === 0) return stdout;
    throw new Error(`${this.child.spawnargs.join(" ")} ended with ${signal ?? code}:\n${stderr}${input}`);
  }

  assertRunning(name: string): void {
    if (!this.running) throw new Error(`${name} has ended:\n${(this.stdout + this.stderr).slice(-8000)}`);
  }

  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<Outcome> {
    this.child.kill(signal);
    return this.ended;
  }
}

/** Runs a program in the caller's own namespaces. */
export function run(program: string, args: readonly string[], input?: string): Promise<string> {
  return new Process(spawn(program, args)).output(input);
}
