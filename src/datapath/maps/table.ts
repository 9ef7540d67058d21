import { codeOf, messageOf } from "../../fault.ts";
import type { BpfMap } from "../../native.ts";
import type { Codec } from "./codec.ts";
import { Digest, viewOf } from "./digest.ts";

type Batch = ReturnType<BpfMap["read"]>;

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
  /** May throw, and then nothing is written. */
  beforeWrite: () => void = () => {};
  /** Of what `track` read, and what this process has written since. */
  digest: Digest | undefined;
  readonly #key: Codec<K>;
  readonly #value: Codec<V>;
  readonly #keyBytes: Buffer;
  readonly #valueBytes: Buffer;
  readonly #keyView: DataView;
  readonly #valueView: DataView;
  /** The entries that `add` has held back, and how many more the map has room for. */
  #held: { keys: Buffer; values: Buffer; count: number; room: number } | undefined;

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
    this.#write(key, this.#encodeValue(value));
  }

  /** The same as `set`, and saves a lookup if there is no such entry yet. */
  add(key: K, value: V): void {
    const held = this.#held;
    if (!held || held.room === 0) {
      this.#write(key, this.#encodeValue(value), true);
      return;
    }
    if (held.count === BATCH) this.#writeHeld();
    this.#key.write(held.keys, held.count * this.#key.size, key);
    this.#value.write(held.values, held.count * this.#value.size, value);
    held.count++;
    held.room--;
  }

  /** For a map that is empty, and that nothing leads to yet: `add` writes in batches from now on, until `flush`. */
  holdBack(room: number): void {
    const [keys, values] = [Buffer.alloc(BATCH * this.#key.size), Buffer.alloc(BATCH * this.#value.size)];
    this.#held = { keys, values, count: 0, room };
  }

  /** Any other use of an entry does this too. If it throws, the entries stay held back. */
  flush(): void {
    this.#writeHeld();
    this.#held = undefined;
  }

  delete(key: K): void {
    this.#write(key, undefined);
  }

  /** Whether the entry is there, with the same value in each field that the map has. */
  holds(key: K, value: V): boolean {
    return this.map.lookup(this.#encodeKey(key))?.equals(this.#encodeValue(value)) ?? false;
  }

  /** The buffers are valid until the table is next used. */
  encode(key: K, value: V): [key: Buffer, value: Buffer] {
    return [this.#encodeKey(key), this.#encodeValue(value)];
  }

  /** Sets or deletes an entry that someone else changed, and so leaves the digest as it is. */
  restore(key: Buffer, value: Buffer | undefined): void {
    this.#counted(() => this.#store(key, value));
  }

  /** Reads in batches, so memory does not grow with the map. */
  entries(): Generator<[K, V]> {
    return this.#decode();
  }

  /** Like `entries`, and from then on `audit` can tell whether anyone else has written. `skipZeros` is for an array. */
  track({ skipZeros = false }: { skipZeros?: boolean } = {}): Generator<[K, V]> {
    this.digest = new Digest();
    return this.#decode(this.digest, skipZeros);
  }

  *#decode(digest?: Digest, skipZeros: boolean = false): Generator<[K, V]> {
    for (const { count, keys, values } of batches(this.map)) {
      digest?.add(count, viewOf(keys), viewOf(values));
      if (skipZeros && values.equals(Buffer.alloc(values.length))) continue;
      for (let i = 0; i < count; i++) {
        yield [this.#key.read(keys, i * this.#key.size), this.#value.read(values, i * this.#value.size)];
      }
    }
  }

  #writeHeld(): void {
    if (!this.#held?.count) return;
    const { count } = this.#held;
    const keys = this.#held.keys.subarray(0, count * this.#key.size);
    const values = this.#held.values.subarray(0, count * this.#value.size);
    this.#counted(() => this.map.updateAll(keys, values));
    this.digest?.add(count, viewOf(keys), viewOf(values));
    this.writes += count - 1;
    this.#held.count = 0;
    keys.fill(0);
    values.fill(0);
  }

  #encodeKey(key: K): Buffer {
    if (this.#held) this.flush();
    this.#key.write(this.#keyBytes.fill(0), 0, key);
    return this.#keyBytes;
  }

  #encodeValue(value: V): Buffer {
    this.#value.write(this.#valueBytes.fill(0), 0, value);
    return this.#valueBytes;
  }

  #write(key: K, value: Buffer | undefined, isNew: boolean = false): void {
    const keyBytes = this.#encodeKey(key);
    this.#counted(() => {
      if (!(isNew && value && this.#created(keyBytes, value))) {
        const old = this.digest && this.map.lookup(keyBytes);
        this.#store(keyBytes, value);
        if (old) this.digest?.add(1, this.#keyView, viewOf(old), -1);
      }
      if (value) this.digest?.add(1, this.#keyView, this.#valueView);
    });
  }

  #counted(write: () => void): void {
    this.beforeWrite();
    try {
      write();
    } catch (error) {
      throw new WriteError(this.name, error);
    }
    this.writes++;
  }

  #store(key: Buffer, value: Buffer | undefined): void {
    if (value) this.map.update(key, value);
    else this.map.delete(key);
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
}

/** Each key and value, as bytes. */
export function* rawEntries(map: BpfMap): Generator<[key: Buffer, value: Buffer]> {
  for (const { count, keys, values } of batches(map)) {
    const part = (bytes: Buffer, i: number): Buffer =>
      bytes.subarray((i * bytes.length) / count, ((i + 1) * bytes.length) / count);
    for (let i = 0; i < count; i++) yield [part(keys, i), part(values, i)];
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
