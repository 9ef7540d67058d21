/** The data types of nftables that our sets use, and their bytes. */
import ipaddr from "ipaddr.js";
import { writeIpv4 } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import type { PortSpan, Transport } from "../../plan/plan.ts";

/** In a set of intervals, an address is a CIDR and a port is a span. */
export type Value = number | string | PortSpan;

export interface Field {
  /** The number by which the `nft` program knows the type. */
  readonly type: number;
  readonly size: number;
  readonly hostOrder: boolean;
  /** The bytes must be zero beforehand. `end` asks for the last value of an interval. */
  write(buffer: Buffer, at: number, value: Value, end?: boolean): void;
  read(buffer: Buffer, at: number): Value;
}

export const PROTOCOL_NUMBERS: Readonly<Record<Transport, number>> = { tcp: 6, udp: 17, sctp: 132 };

function integer(type: number, size: number, order: "LE" | "BE"): Field {
  return {
    type,
    size,
    hostOrder: order === "LE",
    write(buffer, at, value, end) {
      const number = typeof value === "object" ? value[end ? "last" : "first"] : Number(value);
      if (order === "LE") buffer.writeUIntLE(number, at, size);
      else buffer.writeUIntBE(number, at, size);
    },
    read: (buffer, at) => buffer[`readUInt${order}`](at, size),
  };
}

function address(type: number, size: number): Field {
  return {
    type,
    size,
    hostOrder: false,
    write(buffer, at, value, end) {
      const cidr = String(value);
      const [text = "", length] = cidr.includes("/") ? cidr.split("/") : [cidr];
      if (size === 4) writeIpv4(buffer, at, text);
      else buffer.set(ipaddr.IPv6.parse(text).toByteArray(), at);
      for (let i = 0; length !== undefined && i < size; i++) {
        const hostBits = 0xff >> Math.min(8, Math.max(0, Number(length) - 8 * i));
        buffer[at + i] = ((buffer[at + i] ?? 0) & ~hostBits) | (end ? hostBits : 0);
      }
    },
    read: (buffer, at) => ipaddr.fromByteArray([...buffer.subarray(at, at + size)]).toString(),
  };
}

export const ADDRESS: Readonly<Record<Family, Field>> = { IPv4: address(7, 4), IPv6: address(8, 16) };
export const FAMILY: Field = integer(2, 1, "LE");
export const PROTOCOL: Field = integer(12, 1, "BE");
export const PORT: Field = integer(13, 2, "BE");
export const SLOT: Field = integer(4, 4, "LE");
/** The last four bytes of an IPv6 address. */
export const ADDRESS_END: Field = integer(4, 4, "BE");
export const ZONE: Field = integer(4, 2, "LE");
export const PRIORITY: Field = integer(23, 4, "LE");
/** The kernel compares intervals byte by byte. */
export const PRIORITY_IN_INTERVAL: Field = integer(23, 4, "BE");

export const DEVICE_NAME: Field = {
  type: 41,
  size: 16,
  hostOrder: true,
  write: (buffer, at, value) => buffer.write(String(value), at, 15),
  read: (buffer, at) => buffer.toString("utf8", at, at + 16).split("\0", 1)[0] ?? "",
};

export const FAMILY_NUMBERS: Readonly<Record<Family, number>> = { IPv4: 2, IPv6: 10 };

export function bytesOf(field: Field, value: Value, end: boolean = false): Buffer {
  const buffer = Buffer.alloc(field.size);
  field.write(buffer, 0, value, end);
  return buffer;
}

/** Each field of a concatenation fills whole registers. */
export function padded({ size }: Field): number {
  return Math.ceil(size / 4) * 4;
}

/** The kernel refuses intervals that overlap. Two CIDRs overlap only if one holds the other. */
export function outermost(cidrs: Iterable<string>, family: Family): string[] {
  const bounds = Array.from(cidrs, (cidr) => ({
    cidr,
    first: bytesOf(ADDRESS[family], cidr),
    last: bytesOf(ADDRESS[family], cidr, true),
  })).sort((a, b) => a.first.compare(b.first) || b.last.compare(a.last));
  const kept: typeof bounds = [];
  for (const each of bounds) if ((kept.at(-1)?.last.compare(each.first) ?? -1) < 0) kept.push(each);
  return kept.map(({ cidr }) => cidr);
}
