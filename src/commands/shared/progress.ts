import { renameSync, writeFileSync } from "node:fs";
import type { Progress } from "../../model/progress.ts";

/** For --progress-file. A reader never sees half of it. */
export function saveProgress(file: string | undefined, progress: Progress): void {
  if (file === undefined) return;
  writeFileSync(`${file}.new`, JSON.stringify(progress));
  renameSync(`${file}.new`, file);
}
