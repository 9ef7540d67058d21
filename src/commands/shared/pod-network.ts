/** Runs this program's own hidden commands in a pod's network namespace. */
import { output } from "../../host/programs.ts";

export async function inNetworkOf<T>(pid: number, words: readonly string[]): Promise<T> {
  const self = [process.execPath, ...process.execArgv, process.argv[1] ?? ""];
  return JSON.parse(await output(["nsenter", `--net=/proc/${pid}/ns/net`, ...self, ...words]));
}
