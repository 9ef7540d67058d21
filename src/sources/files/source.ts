import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, Fault, messageOf } from "../../fault.ts";
import { oneLine } from "../../model/text.ts";
import type { FirstView, Source, SourceContext } from "../source.ts";
import { ManifestSet } from "./manifest-set.ts";
import { scan } from "./scan.ts";

export interface ManifestTuning {
  readonly pollMs: number;
  /** How long a changed file must stay the same before it is read. */
  readonly settleMs: number;
  /** How long a file may be empty or missing before its objects go. */
  readonly graceMs: number;
}

const TUNING: ManifestTuning = { pollMs: 200, settleMs: 50, graceMs: 1000 };

/** One file that never stops changing must not hold up the start. */
const MAX_FIRST_SCANS = 20;

/**
 * Follows a file or a folder. It polls, because inotify misses changes behind a link, on a network
 * file system and to a folder that is replaced.
 */
export function manifestSource(path: string, overrides: Partial<ManifestTuning> = {}): Source {
  const tuning = { ...TUNING, ...overrides };
  return async (context: SourceContext): Promise<FirstView> => {
    const files = new ManifestSet(context, tuning.graceMs);
    const errors = await firstRead(path, files, context.signal, tuning);
    if (errors[0] !== undefined && !files.hasObjects) throw new Fault(errors[0]);
    for (const error of errors) context.log.error(error);
    if (errors.length > 0)
      context.log.warn("Nothing of an earlier run is removed until every manifest can be read");
    if (!files.hasObjects)
      context.log.warn(`${oneLine(path)} holds no Service, EndpointSlice, Pod or Node yet`);
    const complete = new Promise<void>((resolve) => void follow(path, files, context, tuning, resolve));
    return { servicesComplete: complete, podsComplete: complete };
  };
}

async function firstRead(
  path: string,
  files: ManifestSet,
  signal: AbortSignal,
  tuning: ManifestTuning,
): Promise<string[]> {
  const errors: string[] = [];
  for (let scans = 1; ; scans++) {
    const stamps = await scan(path).catch((error: unknown) => {
      throw new Fault(`${unreadable(path, error)}. Give --manifests a file or folder that can be read.`);
    });
    errors.push(...(await files.update(stamps)));
    if (!files.settling || scans === MAX_FIRST_SCANS) return errors;
    await sleep(tuning.settleMs, undefined, { signal });
  }
}

async function follow(
  path: string,
  files: ManifestSet,
  { log, signal }: SourceContext,
  tuning: ManifestTuning,
  onComplete: () => void,
): Promise<void> {
  let lastGood = performance.now();
  let reported = false;
  while (!signal.aborted) {
    if (files.complete) onComplete();
    try {
      await sleep(files.settling ? tuning.settleMs : tuning.pollMs, undefined, { signal });
      for (const error of await files.update(await scan(path))) log.error(error);
      lastGood = performance.now();
      reported = false;
    } catch (error) {
      // A path that has vanished is likelier a lost mount or a save under way than a wish to serve nothing.
      if (signal.aborted || reported || performance.now() - lastGood < tuning.graceMs) continue;
      log.error(`${unreadable(path, error)}. The last good state stays.`);
      reported = true;
    }
  }
}

function unreadable(path: string, error: unknown): string {
  const code = codeOf(error);
  return oneLine(
    `${path} ${code === "ENOENT" ? "does not exist" : `cannot be read (${code ?? messageOf(error)})`}`,
  );
}
