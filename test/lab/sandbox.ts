import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmdirSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { basename, join } from "node:path";
import { run } from "./process.ts";
import { until } from "./wait.ts";

/** The cgroup that scripts/in-lab.sh made. Hooks on any other could reach the machine's processes. */
export function labCgroup(): string {
  const cgroup = process.env.LAB_CGROUP;
  if (!cgroup || !readFileSync("/proc/1/cmdline", "utf8").includes("in-lab.sh\0--entered")) {
    throw new Error("The lab runs only in its own namespaces. Start this through scripts/in-lab.sh.");
  }
  // Only the root cgroup lacks this file.
  if (!existsSync(join(cgroup, "cgroup.type"))) {
    throw new Error(`LAB_CGROUP (${cgroup}) is the root cgroup, or no cgroup. Let scripts/in-lab.sh set it.`);
  }
  return cgroup;
}

/** Owns a folder, a cgroup, and the namespaces and mounts made through it. */
export class Sandbox {
  readonly id: string;
  readonly folder: string;
  readonly cgroup: string;
  readonly #namespaces = new Set<string>();
  readonly #mounts: string[] = [];

  constructor() {
    const parent = labCgroup();
    this.folder = mkdtempSync("/run/lab/lab-");
    this.id = basename(this.folder);
    this.cgroup = join(parent, this.id);
    mkdirSync(this.cgroup);
  }

  /** Makes a network namespace and gives its name, as `ip netns` knows it. */
  async addNamespace(name: string): Promise<string> {
    const namespace = `${this.id}-${name}`;
    await run("ip", ["netns", "add", namespace]);
    this.#namespaces.add(namespace);
    return namespace;
  }

  async removeNamespace(namespace: string): Promise<void> {
    if (this.#namespaces.delete(namespace)) await run("ip", ["netns", "delete", namespace]);
  }

  async mountBpffs(name: string): Promise<string> {
    const path = join(this.folder, name);
    mkdirSync(path);
    await run("mount", ["-t", "bpf", "bpf", path]);
    this.#mounts.push(path);
    return path;
  }

  async close(): Promise<void> {
    await removeCgroup(this.cgroup);
    await Promise.all([
      ...this.#mounts.splice(0).map((path) => run("umount", ["--lazy", path])),
      ...[...this.#namespaces].map((namespace) => this.removeNamespace(namespace)),
    ]);
    rmSync(this.folder, { recursive: true, force: true });
  }
}

/** Ends every process at or below a cgroup of the lab, and removes it. */
export async function removeCgroup(cgroup: string): Promise<void> {
  if (!existsSync(cgroup)) return;
  await until(`${cgroup} to empty`, () => {
    writeFileSync(join(cgroup, "cgroup.kill"), "1");
    return readFileSync(join(cgroup, "cgroup.events"), "utf8").includes("populated 0");
  });
  for (const entry of readdirSync(cgroup, { withFileTypes: true })) {
    if (entry.isDirectory()) await removeCgroup(join(cgroup, entry.name));
  }
  rmdirSync(cgroup);
}
