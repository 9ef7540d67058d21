/** Finds and undoes what others have written to a map, while the agent goes on writing to it. */

import { each } from "../../time-slices.ts";
import { bucketOf, Digest, viewOf } from "./digest.ts";
import { batches, rawEntries, type Table, WriteError } from "./table.ts";

type HasDrifted = (bucket: number) => boolean;

/**
 * `wanted` is read only if the map differs from its digest. A bucket that the agent writes to meanwhile is
 * left to the next audit. Returns how many entries were repaired.
 */
export function* audit<K, V>(table: Table<K, V>, wanted: Iterable<readonly [K, V]>): Generator<void, number> {
  const { digest } = table;
  if (!digest) throw new Error(`${table.name} is not tracked`);
  digest.changed.fill(0);
  const actual = new Digest();
  for (const { count, keys, values } of batches(table.map)) {
    actual.add(count, viewOf(keys), viewOf(values));
    yield;
  }
  const hasDrifted: HasDrifted = (bucket) =>
    !digest.changed[bucket] && digest.sums[bucket] !== actual.sums[bucket];
  if (!digest.sums.some((_, bucket) => hasDrifted(bucket))) return 0;

  const repaired = new Digest();
  const writes = yield* repair(table, wanted, hasDrifted, repaired);
  for (const [bucket, sum] of repaired.sums.entries()) if (hasDrifted(bucket)) digest.sums[bucket] = sum;
  return writes;
}

function* repair<K, V>(
  table: Table<K, V>,
  wanted: Iterable<readonly [K, V]>,
  hasDrifted: HasDrifted,
  repaired: Digest,
): Generator<void, number> {
  const found = new Map<string, string>();
  yield* each(rawEntries(table.map), ([key, value]) => {
    if (hasDrifted(bucketOf(key))) found.set(key.toString("hex"), value.toString("hex"));
  });
  let writes = 0;
  let failure: WriteError | undefined;
  const write = (key: Buffer, value: Buffer | undefined): void => {
    try {
      table.restore(key, value);
      writes++;
    } catch (error) {
      if (!(error instanceof WriteError)) throw error;
      // Foreign entries may have filled the map, and the loop that deletes them must still run.
      failure ??= error;
    }
  };
  for (const entry of wanted) {
    const [key, value] = table.encode(...entry);
    if (hasDrifted(bucketOf(key))) {
      repaired.add(1, viewOf(key), viewOf(value));
      if (found.get(key.toString("hex")) !== value.toString("hex")) write(key, value);
      found.delete(key.toString("hex"));
    }
    yield;
  }
  for (const foreign of found.keys()) {
    const key = Buffer.from(foreign, "hex");
    if (hasDrifted(bucketOf(key))) write(key, undefined);
    yield;
  }
  if (failure) throw failure;
  return writes;
}
