import { readdirSync, readFileSync, statSync } from "node:fs";
import { codeOf } from "../fault.ts";

export interface Processes {
  readonly all: readonly { pid: number; name: string; hostNetwork: boolean }[];
  /** False in a pod with its own PID namespace. */
  readonly seesNode: boolean;
}

export function readProcesses(): Processes {
  // Each network namespace has its own inode for this file. ns/net would need CAP_SYS_PTRACE.
  const networkOf = (pid: number | "self"): number => statSync(`/proc/${pid}/net/dev`).ino;
  const own = networkOf("self");
  const pids = readdirSync("/proc").map(Number).filter(Number.isInteger);
  const all = pids.flatMap((pid) => {
    try {
      return [
        { pid, name: readFileSync(`/proc/${pid}/comm`, "utf8").trim(), hostNetwork: networkOf(pid) === own },
      ];
    } catch (error) {
      if (codeOf(error) === undefined) throw error;
      return [];
    }
  });
  return { all, seesNode: all.some(({ name, hostNetwork }) => name === "kthreadd" || !hostNetwork) };
}
