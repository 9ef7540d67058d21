/** The processes and cgroups of the node, as /proc and cgroup2 show them. This needs no capability. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { codeOf } from "../fault.ts";

export interface Process {
  readonly pid: number;
  readonly name: string;
  /** In clock ticks since boot. */
  readonly started: number;
  readonly kernelThread: boolean;
  /** Whether it is in this process's network namespace. */
  readonly hostNetwork: boolean;
}

/** Processes and cgroups come and go while they are read, and some are not ours to read. */
export function ifReadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    return undefined;
  }
}

/** Each network namespace has its own inode for this file. ns/net would need CAP_SYS_PTRACE. */
export function networkOf(processFolder: string): number {
  return statSync(`${processFolder}/net/dev`).ino;
}

export function readProcesses(proc: string = "/proc"): Process[] {
  const own = networkOf("/proc/self");
  const read = (pid: number): Process => {
    const [, name = "", rest = ""] = /\((.*)\) (.*)/s.exec(readFileSync(`${proc}/${pid}/stat`, "utf8")) ?? [];
    const [started = 0, memory] = rest.split(" ").slice(19).map(Number);
    return {
      pid,
      name,
      started,
      kernelThread: memory === 0,
      hostNetwork: networkOf(`${proc}/${pid}`) === own,
    };
  };
  const pids = readdirSync(proc).map(Number).filter(Number.isInteger);
  return pids.flatMap((pid) => ifReadable(() => read(pid)) ?? []);
}

/** With the program's name first. */
export function argumentsOf(pid: number): string[] {
  return (ifReadable(() => readFileSync(`/proc/${pid}/cmdline`, "utf8")) ?? "").split("\0").slice(0, -1);
}

/** False in a pod with its own PID namespace. */
export function showsNode(processes: readonly Process[]): boolean {
  return processes.some(({ name, hostNetwork }) => name === "kthreadd" || name === "kubelet" || !hostNetwork);
}

/** A cgroup and all below it, but for the subtree `except`. */
export function cgroupTree(cgroup: string, except?: string): string[] {
  if (cgroup === except) return [];
  const entries = ifReadable(() => readdirSync(cgroup, { withFileTypes: true })) ?? [];
  const children = entries.filter((entry) => entry.isDirectory());
  return [cgroup, ...children.flatMap(({ name }) => cgroupTree(join(cgroup, name), except))];
}
