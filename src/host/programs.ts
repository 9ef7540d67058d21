import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** Runs a program, and gives what it printed. Only one-off commands do this, never the agent. */
export async function output(command: readonly string[], input: string = ""): Promise<string> {
  const [program = "", ...args] = command;
  const running = promisify(execFile)(program, args, { maxBuffer: 256 << 20, timeout: 120_000 });
  // A program that ends without reading its input says so by its exit code.
  running.child.stdin?.on("error", () => {}).end(input);
  return (await running).stdout;
}
