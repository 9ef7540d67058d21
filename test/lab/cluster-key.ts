import { randomUUID } from "node:crypto";
import { renameSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const LAB_KEY = "the-key-of-the-lab-which-is-no-secret";

/** A file for --cluster-key-file. */
export class KeyFile {
  readonly path: string = join(tmpdir(), `${randomUUID()}.key`);
  readonly flag: string = `--cluster-key-file=${this.path}`;

  constructor(text: string = LAB_KEY) {
    this.write(text);
  }

  /** By a rename, as the kubelet does it. */
  write(...lines: string[]): void {
    writeFileSync(`${this.path}.new`, `${lines.join("\n")}\n`);
    renameSync(`${this.path}.new`, this.path);
  }
}
