import type { NftCommand, NftRecords } from "../../native-nftables.ts";
import { type Field, padded, type Value } from "./fields.ts";

/** An expression as the `nft` program notes it: the number of its kind, and then its attributes. */
export type Declaration = readonly [kind: number, ...attributes: number[]];

export interface SetOptions {
  readonly key: readonly Field[];
  readonly data?: readonly Field[];
  /** Plain integers have no type name, so `nft` declares such a map by expressions: `typeof meta priority : ct zone`. */
  readonly typeof?: { readonly key: readonly Declaration[]; readonly data?: Declaration };
  readonly intervals?: boolean;
  /** Packets or commands fill it, and not the agent. */
  readonly dynamic?: boolean;
  readonly expires?: boolean;
  readonly counts?: boolean;
  /** The kernel's default for a set that packets write is 65,535. */
  readonly maxElements?: number;
}

/** The values of a set's key, and then those of its data. */
export type Element = readonly [set: NftSet, ...values: Value[]];

const FLAGS = { interval: 0x04, map: 0x08, timeout: 0x10, eval: 0x20, concat: 0x80 } as const;

function sizeOf(fields: readonly Field[]): number {
  return fields.length === 1 ? (fields[0]?.size ?? 0) : fields.reduce((sum, field) => sum + padded(field), 0);
}

function typeOf(fields: readonly Field[]): number {
  return fields.reduce((type, field) => type * 64 + field.type, 0);
}

/** One attribute of the notes that the `nft` program keeps with a set. */
function note(type: number, ...content: readonly (number | Buffer)[]): Buffer {
  const bytes = Buffer.concat(
    content.map((part) => (typeof part === "number" ? Buffer.from(Int32Array.of(part).buffer) : part)),
  );
  return Buffer.concat([Buffer.of(type, bytes.length), bytes]);
}

const CONCATENATION = 13;

function expression(kind: number, ...values: readonly (number | Buffer)[]): Buffer {
  return Buffer.concat([note(0, kind), note(1, ...values.map((value, i) => note(i, value)))]);
}

function notesFor({ key, data = [], typeof: declared }: SetOptions): Buffer {
  const order = ([first, second]: readonly Field[]): number => (second ? 0 : first?.hostOrder ? 1 : 2);
  const notes = [note(0, order(key)), ...(data.length > 0 ? [note(1, order(data))] : [])];
  if (!declared) return Buffer.concat(notes);
  const parts = declared.key.map((part) => expression(...part));
  const whole = parts.length > 1 ? expression(CONCATENATION, ...parts) : Buffer.concat(parts);
  if (declared.data) notes.push(note(4, expression(...declared.data)));
  return Buffer.concat([...notes, note(3, whole)]);
}

/** The shape of a set or map, and the bytes of its elements. */
export class NftSet {
  readonly name: string;
  readonly options: SetOptions;
  readonly sizes: Omit<NftRecords, "records">;
  readonly recordSize: number;

  constructor(name: string, options: SetOptions) {
    const keySize = sizeOf(options.key);
    this.name = name;
    this.options = options;
    this.sizes = { keySize, endSize: options.intervals ? keySize : 0, dataSize: sizeOf(options.data ?? []) };
    this.recordSize = keySize + this.sizes.endSize + this.sizes.dataSize;
  }

  /** `timeoutMs` is for the elements of a set that `expires`. */
  create(timeoutMs?: number): NftCommand {
    const { key, data = [], intervals, dynamic, expires, counts, maxElements } = this.options;
    const flags =
      (intervals ? FLAGS.interval | FLAGS.concat : 0) |
      (data.length > 0 ? FLAGS.map : 0) |
      (expires ? FLAGS.timeout : 0) |
      (dynamic ? FLAGS.eval : 0);
    return {
      op: "add set",
      set: this.name,
      flags,
      keyType: typeOf(key),
      keySize: this.sizes.keySize,
      userData: notesFor(this.options),
      ...(data.length > 0 && { dataType: typeOf(data), dataSize: this.sizes.dataSize }),
      ...(intervals && { fieldSizes: Buffer.from(key.map(({ size }) => size)) }),
      ...(timeoutMs !== undefined && { timeoutMs }),
      ...(maxElements && { maxElements }),
      ...(counts && { each: { kind: "counter" } }),
    };
  }

  /** The bytes must be zero beforehand. */
  write(buffer: Buffer, start: number, element: Element): void {
    const { key, data = [], intervals } = this.options;
    let [at, index] = [start, 1];
    for (const field of key) {
      const value = element[index++] as Value;
      field.write(buffer, at, value);
      if (intervals) field.write(buffer, at + this.sizes.keySize, value, true);
      at += padded(field);
    }
    at = start + this.sizes.keySize + this.sizes.endSize;
    for (const field of data) {
      field.write(buffer, at, element[index++] as Value);
      at += padded(field);
    }
  }

  /** The values of each record. Not for a set of intervals. */
  *read(records: Buffer): Generator<Value[]> {
    const fields = [...this.options.key, ...(this.options.data ?? [])];
    for (let start = 0; start < records.length; start += this.recordSize) {
      let at = start;
      yield fields.map((field) => {
        const value = field.read(records, at);
        at += padded(field);
        return value;
      });
    }
  }
}
