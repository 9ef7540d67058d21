import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { codeOf } from "../fault.ts";
import { oneLine, shown } from "../model/text.ts";

/**
 * Whether hooks on a cgroup reach the node's processes. Attaching to the wrong one succeeds, and in a
 * container the wrong one is what /sys/fs/cgroup shows. This only reads, and needs no capability.
 */

/** How cgroup.procs lists a process of a PID namespace that we cannot see. */
const UNSEEN = 0;

/** Processes and cgroups come and go while they are read, and some are not ours to read. */
function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (codeOf(error) === undefined) throw error;
    return undefined;
  }
}

function children(cgroup: string): string[] {
  const entries = attempt(() => readdirSync(cgroup, { withFileTypes: true })) ?? [];
  return entries.filter((entry) => entry.isDirectory()).map(({ name }) => join(cgroup, name));
}

function members(cgroup: string, except?: string): number[] {
  if (cgroup === except) return [];
  const own = attempt(() => readFileSync(join(cgroup, "cgroup.procs"), "utf8"))?.match(/\d+/g) ?? [];
  return [...own.map(Number), ...children(cgroup).flatMap((child) => members(child, except))];
}

function topOfMount(cgroup: string): string {
  const parent = dirname(cgroup);
  return parent !== cgroup && statSync(parent).dev === statSync(cgroup).dev ? topOfMount(parent) : cgroup;
}

interface Process {
  readonly name: string;
  readonly started: number;
  readonly network: number;
}

/** Nothing for a kernel thread, or a process that has ended. */
function inspect(pid: number): Process | undefined {
  return attempt(() => {
    const [, name = "", rest = ""] = /\((.*)\) (.*)/s.exec(readFileSync(`/proc/${pid}/stat`, "utf8")) ?? [];
    const fields = rest.split(" ");
    const [started, memory] = [Number(fields[19]), Number(fields[20])];
    // Each network namespace has its own inode for this file. ns/net would need CAP_SYS_PTRACE.
    return memory > 0 ? { name, started, network: statSync(`/proc/${pid}/net/dev`).ino } : undefined;
  });
}

/** The processes in our network namespace, and so of this node, that are not below the cgroup. */
function strays(cgroup: string): string[] {
  const self = inspect(process.pid);
  const pids = readdirSync("/proc").map(Number).filter(Number.isInteger);
  const covered = new Set(members(cgroup));
  return pids.flatMap((pid) => {
    const other = covered.has(pid) ? undefined : inspect(pid);
    // One that is younger than we are may be on its way into its cgroup.
    const counts = self && other && other.network === self.network && other.started <= self.started;
    return counts ? [`${shown(other.name)} (${pid})`] : [];
  });
}

function gap(cgroup: string): [cause: string, remedy: string] | undefined {
  // Only the machine's root cgroup lacks this file. A node that is a container has another.
  if (!existsSync(join(cgroup, "cgroup.type"))) return undefined;
  const top = topOfMount(cgroup);
  const remedy =
    top === cgroup
      ? "In a container, mount the node's /sys/fs/cgroup over the container's own, or name it with --cgroup-root"
      : `Set --cgroup-root to the cgroup above all of the node, such as ${oneLine(top)}`;
  if (children(cgroup).length === 0 && members(cgroup).includes(process.pid))
    return ["it is the agent's own, and no pod is below it", remedy];
  const outside = strays(cgroup);
  if (outside.length > 0) {
    const more = outside.length > 3 ? ` and ${outside.length - 3} more` : "";
    return [`it leaves out ${outside.slice(0, 3).join(", ")}${more}`, remedy];
  }
  if (members(top, cgroup).includes(UNSEEN))
    return ["it leaves out processes beyond the agent's container", remedy];
  return undefined;
}

/** Not fatal, since the packet path serves whatever the socket hooks miss. */
export function coverageProblems(cgroup: string): string[] {
  const found = gap(realpathSync(cgroup));
  if (!found) return [];
  const [cause, remedy] = found;
  return [
    `The cgroup ${oneLine(cgroup)} does not cover this node: ${cause}. TCP from outside it misses the socket hooks and takes the slower packet path. ${remedy}.`,
  ];
}
