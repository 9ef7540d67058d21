import { existsSync, mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Fault } from "../fault.ts";
import type { Handle } from "../native.ts";

/** Raise this with every change to bpf/layout.h that an older agent could misread. */
export const LAYOUT_VERSION = 1;

export type Folder = "maps" | "programs" | "links" | "qdiscs" | "";

/** The folder in bpffs that holds everything of ours. What is pinned there outlives the agent. */
export class Pins {
  readonly root: string;

  constructor(bpfRoot: string) {
    this.root = join(bpfRoot, "fairlead");
  }

  path(folder: Folder, name: string): string {
    return join(this.root, folder, name);
  }

  has(folder: Folder, name: string): boolean {
    return existsSync(this.path(folder, name));
  }

  list(folder: Folder): string[] {
    const path = join(this.root, folder);
    return existsSync(path) ? readdirSync(path) : [];
  }

  /** Replaces what is pinned under that name in one step. */
  put(folder: Folder, name: string, handle: Handle): void {
    const next = join(this.root, "next");
    mkdirSync(join(this.root, folder), { recursive: true, mode: 0o700 });
    rmSync(next, { force: true });
    handle.pin(next);
    renameSync(next, this.path(folder, name));
  }

  remove(folder: Folder, name: string): void {
    rmSync(this.path(folder, name), { force: true, recursive: true });
  }

  /** bpffs holds no plain files, so a fact is kept as the name of an empty folder. */
  note(folder: Folder, name: string): void {
    mkdirSync(this.path(folder, name), { recursive: true, mode: 0o700 });
  }

  version(): number | undefined {
    const versions = this.list("").flatMap((name) => /^layout-(\d+)$/.exec(name)?.[1] ?? []);
    return versions.length > 0 ? Math.max(...versions.map(Number)) : undefined;
  }

  refuseNewerLayout(): void {
    const version = this.version() ?? LAYOUT_VERSION;
    if (version <= LAYOUT_VERSION) return;
    throw new Fault(
      `The state in ${this.root} has layout ${version}, and this build knows only up to ${LAYOUT_VERSION}. ` +
        "Nothing was changed. Run the newer Fairlead again, or remove its state with `fairlead cleanup`.",
    );
  }

  markVersion(): void {
    this.note("", `layout-${LAYOUT_VERSION}`);
  }
}
