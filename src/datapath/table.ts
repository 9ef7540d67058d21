import { codeOf, messageOf } from "../fault.ts";
import type { BpfMap } from "../native.ts";
import type { Codec } from "./codec.ts";

const BATCH = 1024;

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
  readonly #key: Codec<K>;
  readonly #value: Codec<V>;
  readonly #keyBytes: Buffer;
  readonly #valueBytes: Buffer;

  constructor(name: string, map: BpfMap, key: Codec<K>, value: Codec<V>) {
    this.name = name;
    this.map = map;
    this.#key = key;
    this.#value = value;
    this.#keyBytes = Buffer.alloc(key.size);
    this.#valueBytes = Buffer.alloc(value.size);
  }

  get(key: K): V | undefined {
    const bytes = this.map.lookup(this.#encodeKey(key));
    return bytes && this.#value.read(bytes, 0);
  }

  set(key: K, value: V): void {
    this.#value.write(this.#valueBytes.fill(0), 0, value);
    this.#write(key, (bytes) => this.map.update(bytes, this.#valueBytes));
  }

  delete(key: K): void {
    this.#write(key, (bytes) => this.map.delete(bytes));
  }

  /** Reads in batches, so memory does not grow with the map. */
  *entries(): Generator<[K, V]> {
    for (const { count, keys, values } of batches(this.map)) {
      for (let i = 0; i < count; i++) {
        yield [this.#key.read(keys, i * this.#key.size), this.#value.read(values, i * this.#value.size)];
      }
    }
  }

  #encodeKey(key: K): Buffer {
    this.#key.write(this.#keyBytes.fill(0), 0, key);
    return this.#keyBytes;
  }

  #write(key: K, act: (key: Buffer) => void): void {
    const bytes = this.#encodeKey(key);
    try {
      act(bytes);
    } catch (error) {
      throw new WriteError(this.name, error);
    }
    this.writes++;
  }
}

export function* batches(map: BpfMap): Generator<ReturnType<BpfMap["read"]>> {
  let cursor: Buffer | undefined;
  do {
    const batch = map.read(BATCH, cursor);
    yield batch;
    cursor = batch.next;
  } while (cursor);
}
