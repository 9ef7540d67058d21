/**
 * A map's digest is the sum of its entries' hashes, so the order in which they are read does not matter.
 * A library's hash takes a buffer for each entry, and a check covers a million entries.
 */

const SEED = 0x811c9dc5;

export function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Each step can be undone, so no change of one word goes unseen. */
function step(sum: number, word: number): number {
  const mixed = Math.imul(sum ^ word, 0x85ebca6b);
  return mixed ^ (mixed >>> 15);
}

function hash(bytes: DataView, start: number, length: number, seed: number): number {
  let sum = seed;
  let at = start;
  for (; at + 4 <= start + length; at += 4) sum = step(sum, bytes.getInt32(at, true));
  for (; at < start + length; at++) sum = step(sum, bytes.getUint8(at));
  return step(sum, 0);
}

/** Of that many packed entries. */
export function hashOf(count: number, keys: DataView, values: DataView): number {
  const keySize = keys.byteLength / count;
  const valueSize = values.byteLength / count;
  let sum = 0;
  for (let i = 0; i < count; i++) {
    sum = (sum + hash(values, i * valueSize, valueSize, hash(keys, i * keySize, keySize, SEED))) | 0;
  }
  return sum;
}
