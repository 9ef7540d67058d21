import ipaddr from "ipaddr.js";
import { writeIpv4 } from "../../model/address.ts";
import type { CType } from "../../native.ts";

/**
 * Turns C values into JavaScript ones and back, by the types in the BPF object's BTF. Fields become
 * camelCase, an enum becomes its member's name in lower case without the prefix, `struct ip_addr`
 * and `char[]` become strings, and 64-bit numbers become bigints.
 */
export interface Codec<T> {
  readonly size: number;
  read(buffer: Buffer, at: number): T;
  /** The bytes must be zero beforehand. */
  write(buffer: Buffer, at: number, value: T): void;
}

type Of<K extends CType["kind"]> = Extract<CType, { kind: K }>;

const MAPPED: readonly number[] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

export const address: Codec<string> = {
  size: 16,
  read: (buffer, at) =>
    MAPPED.every((byte, i) => buffer[at + i] === byte)
      ? [buffer[at + 12], buffer[at + 13], buffer[at + 14], buffer[at + 15]].join(".")
      : ipaddr.fromByteArray([...buffer.subarray(at, at + 16)]).toString(),
  write(buffer, at, value) {
    if (value.includes(":")) return buffer.set(ipaddr.IPv6.parse(value).toByteArray(), at);
    buffer[at + 10] = buffer[at + 11] = 0xff;
    writeIpv4(buffer, at + 12, value);
  },
};

/** For a map whose keys or values are plain 32-bit numbers, such as a descriptor. */
export function words(...values: number[]): Buffer {
  return Buffer.from(Uint32Array.from(values).buffer);
}

const boolean: Codec<boolean> = {
  size: 1,
  read: (buffer, at) => buffer[at] !== 0,
  write: (buffer, at, value) => buffer.writeUInt8(value ? 1 : 0, at),
};

const bigint: Codec<bigint> = {
  size: 8,
  read: (buffer, at) => buffer.readBigUInt64LE(at),
  write: (buffer, at, value) => buffer.writeBigUInt64LE(value, at),
};

function integer(size: number): Codec<number> {
  return {
    size,
    read: (buffer, at) => buffer.readUIntLE(at, size),
    write: (buffer, at, value) => buffer.writeUIntLE(value, at, size),
  };
}

function text(size: number): Codec<string> {
  return {
    size,
    read: (buffer, at) => buffer.toString("utf8", at, at + size).split("\0", 1)[0] ?? "",
    write: (buffer, at, value) => buffer.write(value, at, size - 1),
  };
}

function bytes(size: number): Codec<number[]> {
  return {
    size,
    read: (buffer, at) => [...buffer.subarray(at, at + size)],
    write: (buffer, at, value) => buffer.set(value.slice(0, size), at),
  };
}

/** The view may be shorter than the array, whose rest is then zero. */
function typedArray(
  size: number,
  View: new (buffer: ArrayBuffer) => ArrayBufferView,
): Codec<ArrayBufferView> {
  return {
    size,
    read: (buffer, at) => new View(new Uint8Array(buffer.subarray(at, at + size)).buffer),
    write: (buffer, at, value) =>
      buffer.set(new Uint8Array(value.buffer, value.byteOffset, value.byteLength), at),
  };
}

export function enumMembers(type: Of<"enum">): Map<string, number> {
  const prefix = new RegExp(`^(${type.name.toUpperCase()}|[A-Z]+)_`);
  // Users write the names of algorithms.
  const space = type.name === "algorithm" ? "-" : "_";
  const nameOf = (member: string): string => member.replace(prefix, "").toLowerCase().replaceAll("_", space);
  return new Map(Object.entries(type.values).map(([member, value]) => [nameOf(member), value]));
}

function enumeration(type: Of<"enum">): Codec<string> {
  const numbers = enumMembers(type);
  const names = new Map([...numbers].map(([name, value]) => [value, name]));
  const raw = integer(type.size);
  return {
    size: type.size,
    // A number with no name can only be someone's edit. It must still be possible to delete it.
    read: (buffer, at) => names.get(raw.read(buffer, at)) ?? String(raw.read(buffer, at)),
    write(buffer, at, value) {
      const number = numbers.get(value) ?? Number(value);
      if (Number.isNaN(number)) throw new TypeError(`enum ${type.name} has no member ${value}`);
      raw.write(buffer, at, number);
    },
  };
}

function struct(type: Of<"struct">): Codec<Record<string, unknown>> {
  const fields = type.fields
    .filter((field) => field.name !== "pad" && field.type.kind !== "opaque")
    .map((field) => ({
      name: field.name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
      offset: field.offset,
      codec: codecFor(field.type),
    }));
  return {
    size: type.size,
    read(buffer, at) {
      const value: Record<string, unknown> = {};
      for (const { name, offset, codec } of fields) value[name] = codec.read(buffer, at + offset);
      return value;
    },
    write(buffer, at, value) {
      for (const { name, offset, codec } of fields) {
        if (value[name] === undefined) throw new TypeError(`struct ${type.name} needs ${name}`);
        codec.write(buffer, at + offset, value[name]);
      }
    },
  };
}

export function codecFor(type: CType): Codec<unknown> {
  switch (type.kind) {
    case "int":
      if (type.name === "_Bool") return boolean;
      return type.size === 8 ? bigint : integer(type.size);
    case "enum":
      return enumeration(type);
    case "array":
      if (type.element.size === 2) return typedArray(type.size, Uint16Array);
      if (type.element.size === 8) return typedArray(type.size, BigUint64Array);
      return type.element.kind === "int" && type.element.name === "char" ? text(type.size) : bytes(type.size);
    case "struct":
      return type.name === "ip_addr" ? address : struct(type);
    case "opaque":
      return bytes(type.size);
  }
}
