import type { SourceContext } from "../source.ts";
import type { Entry } from "./manifest.ts";
import { type Contribution, merge } from "./merge.ts";
import { load } from "./scan.ts";

interface FileState {
  /** The stamp at the last scan, or undefined if the file was gone. */
  seen: string | undefined;
  /** False until that version of the file has been read. */
  read: boolean;
  /** The last good state. Undefined if there has been none. */
  entries: readonly Entry[] | undefined;
  /** When the file was found gone or without objects. */
  emptySince: number | undefined;
}

/** What is known of each file, and the rules for when a change to one counts. */
export class ManifestSet {
  readonly #context: SourceContext;
  readonly #graceMs: number;
  readonly #files: Map<string, FileState> = new Map();
  #warned: ReadonlySet<string> = new Set();
  #changed: boolean = false;

  constructor(context: SourceContext, graceMs: number) {
    this.#context = context;
    this.#graceMs = graceMs;
  }

  /** Some file has changed and has not been read yet. */
  get settling(): boolean {
    return [...this.#files.values()].some(({ read }) => !read);
  }

  /** Every file has had a good state, so nothing that they define is missing from the store. */
  get complete(): boolean {
    return [...this.#files.values()].every(({ entries }) => entries !== undefined);
  }

  get hasObjects(): boolean {
    return [...this.#files.values()].some(({ entries }) => entries?.length);
  }

  /** Takes the result of a scan into the store. Gives the errors of the files that it read. */
  async update(stamps: ReadonlyMap<string, string>): Promise<string[]> {
    const errors: string[] = [];
    for (const file of new Set([...stamps.keys(), ...this.#files.keys()])) {
      errors.push(...(await this.#checkFile(file, stamps.get(file))));
    }
    this.#context.signal.throwIfAborted();
    this.#expire();
    if (this.#changed) this.#publish();
    return errors;
  }

  async #checkFile(file: string, stamp: string | undefined): Promise<string[]> {
    const state = this.#files.get(file) ?? {
      seen: undefined,
      read: false,
      entries: undefined,
      emptySince: undefined,
    };
    this.#files.set(file, state);
    if (stamp !== state.seen) {
      // A file is read only once it has looked the same twice: its writer may not have finished.
      state.seen = stamp;
      state.read = stamp === undefined;
      state.emptySince = stamp === undefined ? performance.now() : undefined;
      return [];
    }
    if (state.read || stamp === undefined) return [];
    const { nodeName, log } = this.#context;
    const manifest = await load(file, stamp, nodeName);
    if (manifest === undefined) return [];
    state.read = true;
    if (manifest.errors.length > 0) return manifest.errors;
    for (const warning of manifest.warnings) log.warn(warning);
    const objects = manifest.entries.filter(({ kind }) => kind !== "NodeAddresses").length;
    log.info({ file, objects }, "Read a manifest");
    if (manifest.entries.length === 0) state.emptySince = performance.now();
    else this.#accept(state, manifest.entries);
    return [];
  }

  #accept(state: FileState, entries: readonly Entry[]): void {
    state.entries = entries;
    state.emptySince = undefined;
    this.#changed = true;
  }

  /** Editors truncate or remove a file before they write it, so its objects go only after a while. */
  #expire(): void {
    // The objects may also have moved to a file that is about to be read.
    if (this.settling) return;
    for (const [file, state] of this.#files) {
      if (state.emptySince === undefined || performance.now() - state.emptySince < this.#graceMs) continue;
      this.#accept(state, []);
      if (state.seen === undefined) this.#files.delete(file);
    }
  }

  #publish(): void {
    const contributions = [...this.#files].map(
      ([file, { entries = [], emptySince }]): Contribution => ({
        file,
        entries,
        leaving: emptySince !== undefined,
      }),
    );
    const warnings = merge(this.#context.store, contributions);
    for (const warning of warnings) {
      if (!this.#warned.has(warning)) this.#context.log.warn(warning);
    }
    this.#warned = warnings;
    this.#changed = false;
  }
}
