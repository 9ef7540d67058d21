const SEED = 0x811c9dc5;
const BUCKETS = 4096;

export function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** This is one-to-one in each argument, so a change of any one word changes the hash. */
function mix(sum: number, word: number): number {
  const mixed = Math.imul(sum ^ word, 0x85ebca6b);
  return mixed ^ (mixed >>> 15);
}

/** Not a library's hash: those take a buffer for each entry, and a check covers a million entries. */
function hash(bytes: DataView, start: number, length: number, seed: number): number {
  let sum = seed;
  let at = start;
  for (; at + 4 <= start + length; at += 4) sum = mix(sum, bytes.getInt32(at, true));
  for (; at < start + length; at++) sum = mix(sum, bytes.getUint8(at));
  return mix(sum, 0);
}

/** A summary of `count` packed records that does not depend on their order. */
export function sumOfHashes(view: DataView, count: number, size: number): number {
  let sum = 0;
  for (let i = 0; i < count; i++) sum = (sum + hash(view, i * size, size, SEED)) | 0;
  return sum;
}

export function bucketOf(key: Buffer): number {
  return hash(viewOf(key), 0, key.length, SEED) & (BUCKETS - 1);
}

/**
 * A summary of a map's content. Each key belongs to a bucket, which holds the sum of its entries' hashes.
 * So entries can be added and subtracted in any order.
 */
export class Digest {
  readonly sums: Int32Array = new Int32Array(BUCKETS);
  /** 1 for each bucket that has changed since this was last cleared. */
  readonly changed: Uint8Array = new Uint8Array(BUCKETS);

  /** Takes `count` packed entries. With a sign of -1 it subtracts them. */
  add(count: number, keys: DataView, values: DataView, sign: 1 | -1 = 1): void {
    const keySize = keys.byteLength / count;
    const valueSize = values.byteLength / count;
    for (let i = 0; i < count; i++) {
      const keyHash = hash(keys, i * keySize, keySize, SEED);
      const bucket = keyHash & (BUCKETS - 1);
      this.sums[bucket] = (this.sums[bucket] ?? 0) + sign * hash(values, i * valueSize, valueSize, keyHash);
      this.changed[bucket] = 1;
    }
  }
}
