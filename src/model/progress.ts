/** How far a take-over or hand-back has come. */
export interface Progress {
  readonly state: string;
  readonly message: string;
}

/** Where the chart's containers keep it for the kubectl plugin. The rest of their file system is read-only. */
export const PROGRESS_FILE: string = "/dev/shm/fairlead-progress.json";
