import { codeOf, messageOf } from "../../fault.ts";
import type { BpfMap } from "../../native.ts";
import type { Codec } from "./codec.ts";
import { hashOf, viewOf } from "./digest.ts";

type Batch = ReturnType<BpfMap["read"]>;

const BATCH = 1024;

function hashOfBatch({ count, keys, values }: Batch): number {
  return hashOf(count, viewOf(keys), viewOf(values));
}

export class WriteError extends Error {
  override readonly name: string = "WriteError";
  readonly map: string;
  readonly full: boolean;

  constructor(map: string, cause: unknown) {
    super(`writing to ${map} failed: ${messageOf(cause)}`, { cause });
    this.map = map;
    this.full = codeOf(cause) === "E2BIG" || codeOf(cause) === "ENOSPC";
  }
}

/** A BPF map with typed keys and values. */
export class Table<K, V> {
  readonly name: string;
  readonly map: BpfMap;
  /** How many entries this process has set or deleted. */
  writes = 0;
  /** May throw, and then nothing is written. */
  beforeWrite: () => void = () => {};
  /** What the entries' hashes should add up to, once `track` has read them. */
  #digest: number | undefined;
  readonly #key: Codec<K>;
  readonly #value: Codec<V>;
  readonly #keyBytes: Buffer;
  readonly #valueBytes: Buffer;
  readonly #keyView: DataView;
  readonly #valueView: DataView;

  constructor(name: string, map: BpfMap, key: Codec<K>, value: Codec<V>) {
    this.name = name;
    this.map = map;
    this.#key = key;
    this.#value = value;
    this.#keyBytes = Buffer.alloc(key.size);
    this.#valueBytes = Buffer.alloc(value.size);
    this.#keyView = viewOf(this.#keyBytes);
    this.#valueView = viewOf(this.#valueBytes);
  }

  get(key: K): V | undefined {
    const bytes = this.map.lookup(this.#encodeKey(key));
    return bytes && this.#value.read(bytes, 0);
  }

  set(key: K, value: V): void {
    this.#value.write(this.#valueBytes.fill(0), 0, value);
    this.#write(key, this.#valueBytes);
  }

  /** The same as `set`, and saves a lookup if there is no such entry yet. */
  add(key: K, value: V): void {
    this.#value.write(this.#valueBytes.fill(0), 0, value);
    this.#write(key, this.#valueBytes, true);
  }

  delete(key: K): void {
    this.#write(key, undefined);
  }

  /** Reads in batches, so memory does not grow with the map. */
  entries(): Generator<[K, V]> {
    return this.#decode(batches(this.map));
  }

  /**
   * Like `entries`, and from then on `drifted` can tell whether anyone else has written. `skipZeros`
   * may leave out the unused entries of an array.
   */
  track({ skipZeros = false }: { skipZeros?: boolean } = {}): Generator<[K, V]> {
    return this.#decode(this.#summing(batches(this.map)), skipZeros);
  }

  /** Decodes nothing, and so is cheap enough to ask often. It yields between batches. */
  *drifted(): Generator<void, boolean> {
    let digest = 0;
    for (const batch of batches(this.map)) {
      digest = (digest + hashOfBatch(batch)) | 0;
      yield;
    }
    return digest !== this.#digest;
  }

  *#summing(source: Iterable<Batch>): Generator<Batch> {
    this.#digest = 0;
    for (const batch of source) {
      this.#digest = (this.#digest + hashOfBatch(batch)) | 0;
      yield batch;
    }
  }

  *#decode(source: Iterable<Batch>, skipZeros: boolean = false): Generator<[K, V]> {
    for (const { count, keys, values } of source) {
      // One entry of each batch is still given, or a caller that pauses between entries never could.
      const wanted = skipZeros && values.equals(Buffer.alloc(values.length)) ? Math.min(count, 1) : count;
      for (let i = 0; i < wanted; i++) {
        yield [this.#key.read(keys, i * this.#key.size), this.#value.read(values, i * this.#value.size)];
      }
    }
  }

  #encodeKey(key: K): Buffer {
    this.#key.write(this.#keyBytes.fill(0), 0, key);
    return this.#keyBytes;
  }

  #write(key: K, value: Buffer | undefined, isNew: boolean = false): void {
    this.beforeWrite();
    const keys = this.#encodeKey(key);
    try {
      const old = isNew && value && this.#created(keys, value) ? undefined : this.#replace(keys, value);
      if (this.#digest !== undefined) {
        const added = value ? hashOf(1, this.#keyView, this.#valueView) : 0;
        this.#digest = (this.#digest + added - (old ? hashOf(1, this.#keyView, viewOf(old)) : 0)) | 0;
      }
    } catch (error) {
      throw new WriteError(this.name, error);
    }
    this.writes++;
  }

  #created(key: Buffer, value: Buffer): boolean {
    try {
      this.map.update(key, value, "create");
      return true;
    } catch (error) {
      if (codeOf(error) === "EEXIST") return false;
      throw error;
    }
  }

  /** Gives the old value, if the digest needs it. */
  #replace(key: Buffer, value: Buffer | undefined): Buffer | undefined {
    const old = this.#digest === undefined ? undefined : this.map.lookup(key);
    if (value) this.map.update(key, value);
    else this.map.delete(key);
    return old;
  }
}

export function* batches(map: BpfMap): Generator<Batch> {
  let cursor: Buffer | undefined;
  do {
    const batch = map.read(BATCH, cursor);
    yield batch;
    cursor = batch.next;
  } while (cursor);
}
