/** Reads a capture, joins its fragments and verifies its checksums. tcpdump verifies none in a fragment. */
import { readFileSync } from "node:fs";
import ipaddr from "ipaddr.js";
import type { Host } from "../../lab/host.ts";
import {
  checksum,
  DESTINATION,
  FRAGMENT,
  HOP_BY_HOP,
  ICMP,
  ICMPV6,
  pseudoHeader,
  ROUTING,
  UDP,
} from "./build.ts";

export interface Seen {
  readonly src: string;
  readonly protocol: number;
  readonly ttl: number;
  /** From the TCP, UDP or ICMP header on. */
  readonly body: Buffer;
  readonly checksum: "right" | "wrong" | "none";
}

function readIPv4(ip: Buffer) {
  const start = (ip.readUInt8(0) & 15) * 4;
  return {
    addresses: ip.subarray(12, 20),
    protocol: ip.readUInt8(9),
    ttl: ip.readUInt8(8),
    id: ip.readUInt16BE(4),
    offset: (ip.readUInt16BE(6) & 0x1fff) * 8,
    more: (ip.readUInt16BE(6) & 0x2000) !== 0,
    body: ip.subarray(start, ip.readUInt16BE(2)),
    sound: checksum(ip.subarray(0, start)) === 0,
  };
}

function readIPv6(ip: Buffer) {
  let [protocol, at, id, place] = [ip.readUInt8(6), 40, 0, 0];
  while ([HOP_BY_HOP, ROUTING, FRAGMENT, DESTINATION].some((type) => type === protocol)) {
    if (protocol === FRAGMENT) [place, id] = [ip.readUInt16BE(at + 2), ip.readUInt32BE(at + 4)];
    [protocol, at] = [ip.readUInt8(at), at + 8 * (ip.readUInt8(at + 1) + 1)];
  }
  return {
    addresses: ip.subarray(8, 40),
    protocol,
    ttl: ip.readUInt8(7),
    id,
    offset: place & ~7,
    more: (place & 1) !== 0,
    body: ip.subarray(at, 40 + ip.readUInt16BE(4)),
    sound: true,
  };
}

type Piece = ReturnType<typeof readIPv4>;

function* pieces(file: Buffer): Generator<Piece> {
  for (let at = 24; at < file.length; at += 16 + file.readUInt32LE(at + 8)) {
    const ip = file.subarray(at + 16 + 14, at + 16 + file.readUInt32LE(at + 8));
    yield ip.readUInt8(0) >> 4 === 4 ? readIPv4(ip) : readIPv6(ip);
  }
}

function join(parts: Piece[]): Seen | undefined {
  const last = parts.find(({ more }) => !more);
  const body = Buffer.concat(parts.sort((a, b) => a.offset - b.offset).map((part) => part.body));
  if (!last || body.length !== last.offset + last.body.length) return undefined;
  const { addresses, protocol, ttl } = last;
  const src = ipaddr.fromByteArray([...addresses.subarray(0, addresses.length / 2)]).toString();
  if (!parts.every(({ sound }) => sound)) return { src, protocol, ttl, body, checksum: "wrong" };
  if (protocol === UDP && body.readUInt16BE(6) === 0) return { src, protocol, ttl, body, checksum: "none" };
  const sum = checksum(pseudoHeader(addresses, protocol, body.length), body);
  return { src, protocol, ttl, body, checksum: sum === 0 ? "right" : "wrong" };
}

export const isError = ({ protocol, body }: Seen) =>
  (protocol === ICMP && body.readUInt8(0) !== 0) || (protocol === ICMPV6 && body.readUInt8(0) < 128);

/** Watches what a host's eth0 receives, without neighbour discovery. The function ends the capture. */
export async function watchArrivals(host: Host): Promise<() => Promise<Seen[]>> {
  // With the filter "inbound", tcpdump loses the first packet.
  const [{ address }] = JSON.parse(await host.run("ip", "-json", "link", "show", "eth0"));
  const capture = await host.capture(`ether dst ${address} and (ip or ip6)`, "eth0");
  return async () => {
    await capture.stop("-c1");
    const waiting = new Map<string, Piece[]>();
    const all = [...pieces(readFileSync(capture.file))].flatMap((piece) => {
      if (!piece.more && piece.offset === 0) return join([piece]) ?? [];
      const key = `${piece.addresses.toString("hex")} ${piece.id}`;
      const parts = [...(waiting.get(key) ?? []), piece];
      const whole = join(parts);
      waiting.set(key, whole ? [] : parts);
      return whole ?? [];
    });
    return all.filter((seen) => seen.protocol !== ICMPV6 || isError(seen));
  };
}
