import { mkdirSync } from "node:fs";
import { codeOf, Fault, messageOf } from "../fault.ts";
import { type BpfObject, type BpfProgram, type Native, OBJECT_PATH } from "../native.ts";
import type { Pins } from "./pins.ts";
import { type Limits, mapSizes } from "./sizes.ts";
import { openTables, type Tables } from "./tables.ts";

export interface Loaded {
  readonly tables: Tables;
  program(name: string): BpfProgram;
}

/** The lock goes with the process, however that ends. */
export function lockState(native: Native, pins: Pins): { close(): void } {
  try {
    mkdirSync(pins.root, { recursive: true, mode: 0o700 });
    return native.lock(pins.root);
  } catch (error) {
    if (codeOf(error) === "EAGAIN") {
      throw new Fault(`Another Fairlead agent is running on ${pins.root}. Stop it first.`);
    }
    throw new Fault(
      `Cannot use ${pins.root}: ${messageOf(error)}. Mount bpffs writable, or pass another --bpf-root.`,
    );
  }
}

/** The verifier's verdict is the last thing that it says before its statistics. */
function verdictOf(log: string): string | undefined {
  const lines = log.split("\n").filter((line) => line.trim() !== "");
  const end = lines.findLastIndex((line) => line.startsWith("processed "));
  return end > 0
    ? lines[end - 1]
    : lines.find((line) => /fail|error/i.test(line) && !line.includes("RLIMIT"));
}

function loadIntoKernel(object: BpfObject): void {
  try {
    object.load();
  } catch (error) {
    const verdict = verdictOf((error as { log?: string }).log ?? "") ?? messageOf(error);
    const remedy =
      codeOf(error) === "EPERM"
        ? "Check that no seccomp profile, security module or user namespace keeps this process from bpf()."
        : codeOf(error) === "ENOMEM"
          ? "Give the agent more memory, or lower its --max-* flags."
          : "Fairlead needs Linux 6.1 or later with CONFIG_BPF_SYSCALL, CONFIG_BPF_JIT, CONFIG_CGROUP_BPF and CONFIG_NET_CLS_BPF.";
    throw new Fault(`The kernel refused the BPF object (${verdict}). ${remedy}`, { cause: error });
  }
}

/** Loads the programs on top of the maps that are pinned, and pins whatever is new. Attaches nothing. */
export function loadDatapath(native: Native, pins: Pins, limits: Limits): Loaded {
  pins.refuseNewerLayout();
  const object = native.openObject(OBJECT_PATH);
  const cpus = native.possibleCpus();
  for (const [name, entries] of Object.entries(mapSizes(limits, cpus))) object.resize(name, entries);

  const fresh: string[] = [];
  for (const { name } of object.maps()) {
    if (!pins.has("maps", name)) {
      fresh.push(name);
      continue;
    }
    const pinned = native.openMap(pins.path("maps", name));
    object.reuse(name, pinned);
    pinned.close();
  }
  loadIntoKernel(object);

  pins.markVersion();
  for (const name of fresh) pins.put("maps", name, object.map(name));
  const programs = new Map(object.programs().map((name) => [name, object.program(name)]));
  for (const [name, program] of programs) pins.put("programs", name, program);
  const tables = openTables(object, cpus, (name) => object.map(name));
  object.close();
  return {
    tables,
    program(name: string): BpfProgram {
      const program = programs.get(name);
      if (!program) throw new Error(`the BPF object has no program ${name}`);
      return program;
    },
  };
}
