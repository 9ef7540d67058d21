/** Brings BPF objects into the kernel. */
import { codeOf, Fault, messageOf } from "../../fault.ts";
import type { BpfMap, BpfObject, BpfProgram, Native } from "../../native.ts";
import { handleOf } from "../maps/growing.ts";
import { openTables, type Tables } from "../maps/tables.ts";
import type { Pins } from "./pins.ts";

/** What a node has loaded, by name. */
export interface Handles {
  readonly maps: Map<string, BpfMap>;
  readonly programs: Map<string, BpfProgram>;
}

/** What to do when the kernel refuses the BPF object. */
export function loadRemedy(error: unknown): string {
  if (codeOf(error) === "ENOMEM") return "Give the agent more memory, or lower its --max-* flags.";
  return codeOf(error) === "EPERM"
    ? "Check that no seccomp profile, security module or user namespace keeps this process from bpf()."
    : "Fairlead needs Linux 6.1.5 or later, not PREEMPT_RT, with CONFIG_BPF_SYSCALL, CONFIG_BPF_JIT, CONFIG_CGROUP_BPF and CONFIG_NET_CLS_BPF.";
}

/** The verifier's verdict is the last thing that it says before its statistics. */
function verdictOf(log: string): string | undefined {
  const lines = log.split("\n").filter((line) => line.trim() !== "");
  const end = lines.findLastIndex((line) => line.startsWith("processed "));
  return end > 0
    ? lines[end - 1]
    : lines.find((line) => /fail|error/i.test(line) && !line.includes("RLIMIT"));
}

/** On another thread, since the verifier would delay health checks. */
export async function loadIntoKernel(object: BpfObject): Promise<void> {
  try {
    await object.loadInBackground();
  } catch (error) {
    const verdict = verdictOf((error as { log?: string }).log ?? "") ?? messageOf(error);
    throw new Fault(`The kernel refused the BPF object (${verdict}). ${loadRemedy(error)}`, { cause: error });
  }
}

export async function addObject(
  native: Native,
  pins: Pins,
  { maps, programs }: Handles,
  path: string,
): Promise<Tables> {
  const object = native.openObject(path);
  try {
    const names = object.maps().map(({ name }) => name);
    for (const name of names.filter((name) => maps.has(name)))
      object.reuse(name, handleOf(named(maps, name)));
    const tables = openTables(object, native.possibleCpus(), (name) => named(maps, name));
    const own = object.programs();
    try {
      await loadIntoKernel(object);
    } catch (error) {
      if (!own.every((name) => pins.has("programs", name))) throw error;
      for (const name of own) programs.set(name, native.openProgram(pins.path("programs", name)));
      return tables;
    }
    for (const name of names) if (!maps.has(name)) maps.set(name, object.map(name));
    pins.restore("maps", maps);
    for (const name of own) {
      programs.set(name, object.program(name));
      pins.put("programs", name, named(programs, name));
    }
    return tables;
  } finally {
    object.close();
  }
}

export function named<T>(handles: ReadonlyMap<string, T>, name: string): T {
  const handle = handles.get(name);
  if (!handle) throw new Error(`the BPF object has no ${name}`);
  return handle;
}
