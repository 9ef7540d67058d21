/** Finds a pod among the node's processes, and dials from its network namespace. */
import { readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { Fault, messageOf } from "../../fault.ts";
import { ifReadable, networkOf, readProcesses } from "../../host/processes.ts";
import { shown } from "../../model/text.ts";
import type { Transport } from "../../plan/plan.ts";
import { printJson } from "../shared/output.ts";
import { inNetworkOf } from "../shared/pod-network.ts";
import { type Attempt, attempt } from "../shared/probe.ts";

/** The kubelet cuts a pod's host name to this. */
const LONGEST_HOST_NAME = 63;

export interface InPod {
  readonly addresses: string[];
  readonly attempts: Record<string, Attempt>;
}

/** By its UID, which is in its cgroup's path, or else by its name, which its containers have as their HOSTNAME. */
export function findPod(name: string, uid: string | undefined): number {
  const read = (pid: number, file: string): string =>
    ifReadable(() => readFileSync(`/proc/${pid}/${file}`, "utf8")) ?? "";
  const hostName = (name.split("/").at(-1) ?? "").slice(0, LONGEST_HOST_NAME);
  const isIn = (pid: number): boolean =>
    uid
      ? read(pid, "cgroup").replaceAll("_", "-").includes(uid)
      : read(pid, "environ").split("\0").includes(`HOSTNAME=${hostName}`);
  const found = readProcesses().filter(({ pid, hostNetwork }) => !hostNetwork && isIn(pid));
  const [first] = found.sort((a, b) => a.started - b.started);
  const remedy = "`kubectl fairlead explain` finds it by its UID, from a privileged pod.";
  if (!first)
    throw new Fault(`No process of the pod ${shown(name)} can be seen from here.${uid ? "" : ` ${remedy}`}`);
  if (!uid && new Set(found.map(({ pid }) => ifReadable(() => networkOf(`/proc/${pid}`)))).size > 1)
    throw new Fault(`Several pods here are named ${shown(hostName)}. ${remedy}`);
  return first.pid;
}

export function dialFromPod(pid: number, protocol: Transport, targets: readonly string[]): Promise<InPod> {
  return inNetworkOf<InPod>(pid, ["in-pod", protocol, ...targets]).catch((error) => {
    const cause = (error as { stderr?: string }).stderr?.trim() || messageOf(error);
    throw new Fault(`Cannot enter the pod's network namespace (${cause}). That takes root's privileges.`);
  });
}

/** The hidden command that runs there. */
export async function inPod(protocol: Transport, targets: readonly string[]): Promise<void> {
  const addresses = Object.values(networkInterfaces())
    .flatMap((each) => each ?? [])
    .flatMap(({ address, internal, scopeid }) => (internal || scopeid ? [] : address));
  await printJson({ addresses, attempts: Object.fromEntries(await attempt(targets, protocol)) });
}
