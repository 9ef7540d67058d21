/** Which CPU runs what, and how much a process has used. */
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../test/lab/process.ts";
import { until } from "../test/lab/wait.ts";

function status(pid: number | "self", field: string): string {
  return new RegExp(`^${field}:\\s*(\\S+)`, "m").exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? "";
}

const allowed: string[] = status("self", "Cpus_allowed_list").split(/[,-]/);
const [first = "0", last = "0"] = [allowed[0], allowed.at(-1)];

/** Whatever is measured has the last CPU to itself. */
export const MEASURED: readonly string[] = ["taskset", "--cpu-list", last];

/** Moves a process to the first CPU, and with it whatever it will start. */
export async function moveToFirstCpu(pid: number = process.pid): Promise<void> {
  if (first === last) throw new Error("The benchmark needs two CPUs: one for what it measures.");
  await run("taskset", ["--all-tasks", "--pid", "--cpu-list", first, String(pid)]);
}

/** The clock that the tools print. */
export const nowMs = (): number => Number(process.hrtime.bigint()) / 1e6;

/** Of all the threads that a process has now. */
export function cpuMs(pid: number): number {
  const used = (task: string): number =>
    Number.parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, "utf8"), 10) / 1e6;
  return readdirSync(`/proc/${pid}/task`).reduce((sum, task) => sum + used(task), 0);
}

export function megabytes(pid: number, field: "VmRSS" | "VmHWM"): number {
  return (Number(status(pid, field)) * 1024) / 1e6;
}

/** Waits until the machine has finished what an earlier step left it with. */
export async function untilIdle(): Promise<void> {
  const WINDOW_MS = 200;
  const idleMs = (): number[] =>
    [first, last].map((cpu) => {
      const line = new RegExp(`^cpu${cpu} (.*)`, "m").exec(readFileSync("/proc/stat", "utf8"))?.[1];
      return Number(line?.split(" ")[3]) * 10;
    });
  const isIdle = async (): Promise<boolean> => {
    const before = idleMs();
    await sleep(WINDOW_MS);
    return idleMs().every((ms, i) => ms - (before[i] ?? 0) >= 0.8 * WINDOW_MS);
  };
  await until("the machine to be idle", isIdle, 120_000);
}
