import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import type { GroupedCheck } from "../../../src/kubectl/findings.ts";
import type { Cluster } from "../../lab/kubelet/cluster.ts";
import type { Process } from "../../lab/process.ts";

export type AnyCluster = Pick<Cluster, "kubectl" | "spawn" | "nodes">;

export const IMAGE = "--image=localhost/fairlead:lab";
export const PROGRAM = fileURLToPath(new URL("../../../dist/kubectl/main.js", import.meta.url));
/** Emulated or busy nodes are slower than the default allows. */
const PATIENT = "--timeout=60";

export function plugin(cluster: AnyCluster, ...words: string[]): Process {
  return cluster.spawn(process.execPath, PROGRAM, PATIENT, ...words);
}

export async function pluginJson(cluster: AnyCluster, ...words: string[]) {
  return JSON.parse(await plugin(cluster, ...words, "-o", "json").output());
}

export async function statusOf(cluster: AnyCluster, ...flags: string[]) {
  const { code, stdout, stderr } = await plugin(cluster, "status", "-o", "json", ...flags).ended;
  expect(stdout, stderr).not.toBe("");
  return { code, rows: JSON.parse(stdout) };
}

export async function doctor(cluster: AnyCluster, ...flags: string[]) {
  const { code, stdout, stderr } = await plugin(cluster, "doctor", "-o", "json", ...flags).ended;
  expect(stdout, stderr).not.toBe("");
  return { code, stderr, checks: JSON.parse(stdout).checks as GroupedCheck[] };
}

export const namesOf = (cluster: AnyCluster) => cluster.nodes.map(({ name }) => name).sort();

/** The plugin's pods and Jobs. */
export async function leftBehind(cluster: AnyCluster): Promise<string[]> {
  const selector = "--selector=app.kubernetes.io/name=kubectl-fairlead";
  return (await cluster.kubectl("get", "pods,jobs", "-A", selector, "-o=name")).split("\n").filter(Boolean);
}
