/** IP packets from their fields, with every checksum worked out in full. */
import { isIPv6 } from "node:net";
import ipaddr from "ipaddr.js";

export const [HOP_BY_HOP, ICMP, TCP, UDP, ROUTING, FRAGMENT, ICMPV6, DESTINATION, SCTP] = [
  0, 1, 6, 17, 43, 44, 58, 60, 132,
] as const;

export interface Header {
  readonly src: string;
  readonly dst: string;
  readonly ttl?: number;
  readonly id?: number;
  readonly dontFragment?: boolean;
  /** In IPv4, each is 8 bytes of options. In IPv6, each is an extension header of that type. */
  readonly extras?: readonly number[];
}

export interface Segment extends Header {
  readonly protocol: typeof TCP | typeof UDP | typeof SCTP;
  readonly sport: number;
  readonly dport: number;
  /** For SCTP, its chunks. */
  readonly payload?: Uint8Array;
  /** SCTP's verification tag. */
  readonly tag?: number;
  /** SYN by default. */
  readonly flags?: number;
  readonly noChecksum?: boolean;
}

const bytesOf = (address: string) => Buffer.from(ipaddr.parse(address).toByteArray());
const words = (...values: number[]) => Buffer.from(values.flatMap((value) => [value >> 8, value & 255]));

/** Zero over bytes that include their own checksum. */
export function checksum(...parts: Uint8Array[]): number {
  const sum = Buffer.concat(parts).reduce((total, byte, i) => total + (i % 2 ? byte : byte << 8), 0);
  return sum === 0 ? 0xffff : 0xfffe - ((sum - 1) % 0xffff);
}

export function crc32c(bytes: Uint8Array): number {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc >>> 0;
}

export function chunk(type: number, value: Uint8Array = Buffer.alloc(0)): Buffer {
  return Buffer.concat([words(type << 8, 4 + value.length), value, Buffer.alloc(-value.length & 3)]);
}

export function pseudoHeader(addresses: Buffer, protocol: number, length: number): Buffer {
  return protocol === ICMP ? Buffer.alloc(0) : Buffer.concat([addresses, words(protocol, length)]);
}

const addressesOf = ({ src, dst }: Header) => Buffer.concat([bytesOf(src), bytesOf(dst)]);

function seal(header: Header, protocol: number, body: Buffer, at: number): Buffer {
  const sum = checksum(pseudoHeader(addressesOf(header), protocol, body.length), body);
  body.writeUInt16BE(sum === 0 && protocol === UDP ? 0xffff : sum, at);
  return body;
}

interface Piece {
  readonly offset: number;
  readonly more: boolean;
}

function ipv4(header: Header, protocol: number, body: Buffer, piece?: Piece): Buffer {
  const { ttl = 64, id = 1, extras = [] } = header;
  const length = 20 + 8 * extras.length;
  const flags = piece ? piece.offset / 8 + (piece.more ? 0x2000 : 0) : header.dontFragment ? 0x4000 : 0;
  const ip = Buffer.concat([
    words((0x40 + length / 4) << 8, length + body.length, id, flags, (ttl << 8) + protocol, 0),
    addressesOf(header),
    Buffer.alloc(length - 20, 1),
  ]);
  ip.writeUInt16BE(checksum(ip), 10);
  return Buffer.concat([ip, body]);
}

function ipv6(header: Header, protocol: number, body: Buffer, piece?: Piece): Buffer {
  const { ttl = 64, id = 1, extras = [] } = header;
  const types = [...extras, ...(piece ? [FRAGMENT] : [])];
  const chain = types.map((type, i) => {
    const next = (types[i + 1] ?? protocol) << 8;
    if (type === FRAGMENT) return words(next, piece ? piece.offset + Number(piece.more) : 0, 0, id);
    // An experimental routing type with no segments left, or an option that only pads.
    return words(next, type === ROUTING ? 0xfd00 : 0x0104, 0, 0);
  });
  const first = words(0x6000, 0, 8 * types.length + body.length, ((types[0] ?? protocol) << 8) + ttl);
  return Buffer.concat([first, addressesOf(header), ...chain, body]);
}

const wrap = (header: Header) => (isIPv6(header.src) ? ipv6 : ipv4);

function bodyOf(segment: Segment): Buffer {
  const { protocol, sport, dport, payload = Buffer.alloc(0), flags = 0x02 } = segment;
  if (protocol === TCP) {
    const tcp = words(sport, dport, 0, 1, 0, 0, 0x5000 + flags, 0xffff, 0, 0);
    return seal(segment, TCP, Buffer.concat([tcp, payload]), 16);
  }
  if (protocol === SCTP) {
    const sctp = Buffer.concat([words(sport, dport, 0, 0, 0, 0), payload]);
    sctp.writeUInt32BE(segment.tag ?? 0, 4);
    sctp.writeUInt32LE(crc32c(sctp), 8);
    return sctp;
  }
  const udp = Buffer.concat([words(sport, dport, 8 + payload.length, 0), payload]);
  return segment.noChecksum ? udp : seal(segment, UDP, udp, 6);
}

export function packet(segment: Segment): Buffer {
  return wrap(segment)(segment, segment.protocol, bodyOf(segment));
}

/** `size` is a multiple of 8. */
export function fragments(segment: Segment, size: number): Buffer[] {
  const body = bodyOf(segment);
  return Array.from({ length: Math.ceil(body.length / size) }, (_, i) => {
    const piece = { offset: i * size, more: (i + 1) * size < body.length };
    return wrap(segment)(segment, segment.protocol, body.subarray(i * size, (i + 1) * size), piece);
  });
}

export function echoRequest(header: Header): Buffer {
  const [protocol, kind] = isIPv6(header.src) ? [ICMPV6, 0x8000] : [ICMP, 0x0800];
  return wrap(header)(header, protocol, seal(header, protocol, words(kind, 0, 1, 1), 2));
}
