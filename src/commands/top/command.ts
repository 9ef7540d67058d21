import { loadNative } from "../../native.ts";
import { type OutputFlags, printJson, watchReader } from "../shared/output.ts";
import { type Reading, showTop, type TopFlags } from "./screen.ts";
import { readTotals } from "./totals.ts";

/** With `totals`, for the kubectl plugin, it prints the node's counts once, and has it count for that many seconds. */
export async function top(
  name: string | undefined,
  flags: OutputFlags & TopFlags & { totals?: number },
): Promise<void> {
  if (flags.totals !== undefined) return printJson(await readTotals(flags.bpfRoot, name, flags.totals));
  const readerHasGone = watchReader(loadNative());
  const read = async (seconds: number): Promise<Reading[]> => {
    if (flags.for === undefined && readerHasGone()) process.exit(0);
    return [{ node: "this node", totals: await readTotals(flags.bpfRoot, name, seconds), error: null }];
  };
  await showTop({ read, podAt: () => null }, name !== undefined, flags);
}
