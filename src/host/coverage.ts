import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { firstFew, oneLine, shown } from "../model/text.ts";
import { cgroupTree, ifReadable, readProcesses } from "./processes.ts";

/**
 * Whether hooks on a cgroup reach the node's processes. Attaching to the wrong cgroup gives no error,
 * and inside a container /sys/fs/cgroup is the wrong one.
 */

/** How cgroup.procs lists a process of a PID namespace that we cannot see. */
const UNSEEN = 0;

function members(cgroups: readonly string[]): number[] {
  const lists = cgroups.map((cgroup) => ifReadable(() => readFileSync(join(cgroup, "cgroup.procs"), "utf8")));
  return (lists.join(" ").match(/\d+/g) ?? []).map(Number);
}

function topOfMount(cgroup: string): string {
  const parent = dirname(cgroup);
  return parent !== cgroup && statSync(parent).dev === statSync(cgroup).dev ? topOfMount(parent) : cgroup;
}

/** The processes in our network namespace, and so of this node, that are not below the cgroup. */
function uncovered(cgroup: string): string[] {
  const covered = new Set(members(cgroupTree(cgroup)));
  const processes = readProcesses();
  // One that is younger than we are may be on its way into its cgroup.
  const ourStart = processes.find(({ pid }) => pid === process.pid)?.started ?? -1;
  return processes
    .filter(({ pid, kernelThread, hostNetwork }) => hostNetwork && !kernelThread && !covered.has(pid))
    .filter(({ started }) => started <= ourStart)
    .map(({ name, pid }) => `${shown(name)} (${pid})`);
}

function gap(cgroup: string): [cause: string, remedy: string] | undefined {
  // Only the machine's root cgroup lacks this file. A node that is a container has another.
  if (!existsSync(join(cgroup, "cgroup.type"))) return undefined;
  const top = topOfMount(cgroup);
  const remedy =
    top === cgroup
      ? "In a container, mount the node's /sys/fs/cgroup over the container's own, or name it with --cgroup-root"
      : `Set --cgroup-root to the cgroup above all of the node, such as ${oneLine(top)}`;
  if (cgroupTree(cgroup).length === 1 && members([cgroup]).includes(process.pid))
    return ["it is the agent's own, and no pod is below it", remedy];
  const outside = uncovered(cgroup);
  if (outside.length > 0) return [`it leaves out ${firstFew(outside)}`, remedy];
  if (members(cgroupTree(top, cgroup)).includes(UNSEEN))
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
