/**
 * What is in `fairlead/` of bpffs. It is lost only with a reboot or an unmount. A note is an empty folder, since bpffs holds no text.
 *
 *   layout-N          A note of the maps' layout version
 *   maps, programs    Each as fl_*
 *   links             The cgroup hooks and, from Linux 6.6, ingress-N and egress-N for the device with index N
 *   qdiscs/N          Before Linux 6.6, a note that Fairlead added the clsact qdisc of device N
 *   table-*           A note of the nftables table that these maps belong with. Any other is replaced
 *   keep              A note that keep's programs are in use
 *   api-servers       A note for each of the API server's last known addresses
 *   synced            A note whose time is that of the last complete sync
 *   incoming, staged-*, retired-*   The new and the old maps, while they are being replaced
 */
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import type { Handle } from "../../native.ts";

export type Folder =
  | `retired-${string}`
  | "maps"
  | "programs"
  | "links"
  | "qdiscs"
  | "stopped"
  | "moving"
  | "api-servers"
  | "limits"
  | "incoming"
  | "";

/** The folder in bpffs that holds everything of ours. What is pinned there outlives the agent. */
export class Pins {
  readonly root: string;

  constructor(bpfRoot: string) {
    this.root = join(bpfRoot, "fairlead");
  }

  /** bpffs allows no dot in a name. */
  path(folder: Folder, name: string): string {
    return join(this.root, folder, name.replaceAll(".", "_"));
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

  /** Returns how many had lost their pin. */
  restore(folder: Folder, handles: ReadonlyMap<string, Handle>): number {
    const missing = [...handles].filter(([name]) => !this.has(folder, name));
    for (const [name, handle] of missing) this.put(folder, name, handle);
    return missing.length;
  }

  remove(folder: Folder, name: string): void {
    rmSync(this.path(folder, name), { force: true, recursive: true });
  }

  /** bpffs holds no plain files, so a fact is kept as the name of an empty folder. */
  note(folder: Folder, name: string): void {
    mkdirSync(this.path(folder, name), { recursive: true, mode: 0o700 });
  }

  /** The names of notes that have addresses in them, and no underscore. */
  notes(folder: Folder): string[] {
    return this.list(folder).map((name) => name.replaceAll("_", "."));
  }

  /** Stores the time as a folder's modification time, which needs no map write. */
  markSynced(time: Date): void {
    this.note("", "synced");
    utimesSync(this.path("", "synced"), time, time);
  }

  lastSynced(): Date | undefined {
    return statSync(this.path("", "synced"), { throwIfNoEntry: false })?.mtime;
  }

  version(): number | undefined {
    const versions = this.list("").flatMap((name) => /^(?:layout|staged)-(\d+)$/.exec(name)?.[1] ?? []);
    return versions.length > 0 ? Math.max(...versions.map(Number)) : undefined;
  }

  /**
   * Replaces the whole set of maps, so that a crash leaves the old set or the new one and never a mix.
   * The old maps stay pinned until `dropRetired`: a map that loses its last pin loses its timers.
   */
  replaceMaps(maps: ReadonlyMap<string, Handle>, version: number): void {
    for (const [name, map] of maps) this.put("incoming", name, map);
    // From here on, an older build refuses the state.
    renameSync(this.path("", "incoming"), this.path("", `staged-${version}`));
    if (this.has("", "maps")) renameSync(this.path("", "maps"), this.path("", `retired-${randomUUID()}`));
    else this.note("", `retired-${randomUUID()}`);
    this.recover();
  }

  /** Finishes a replacement that had retired the old maps, and forgets one that had not. */
  recover(): void {
    this.remove("", "incoming");
    const staged = this.list("").find((name) => name.startsWith("staged-"));
    if (staged === undefined) return;
    if (this.has("", "maps") || this.retired().length === 0) {
      this.remove("", staged);
      return;
    }
    const layout = staged.replace("staged", "layout");
    this.note("", layout);
    for (const name of this.list(""))
      if (name.startsWith("layout-") && name !== layout) this.remove("", name);
    renameSync(this.path("", staged), this.path("", "maps"));
  }

  /** The sets of maps that programs which were never swapped out may still be using. */
  retired(): Folder[] {
    return this.list("").filter((name): name is `retired-${string}` => name.startsWith("retired-"));
  }

  dropRetired(): void {
    for (const name of this.retired()) this.remove("", name);
  }
}
