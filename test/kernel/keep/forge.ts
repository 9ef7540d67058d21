/** Builds notes as docs/architecture.md describes them, with OpenSSL's SipHash. */
import { execFileSync } from "node:child_process";
import ipaddr from "ipaddr.js";
import { deriveKey } from "../../../src/features/keep/keys.ts";
import { LAB_KEY } from "../../lab/cluster-key.ts";
import { familyOf, ipv4 } from "../../lab/family.ts";
import { packet, type Segment, UDP } from "../packets-support/build.ts";

export type Wire = Pick<Segment, "src" | "dst" | "sport" | "dport" | "protocol">;

export interface Claim {
  readonly client: string;
  readonly frontend: string;
  readonly ageSeconds?: number;
  readonly key?: string;
}

export const CLIENT_PORT = 4242;
/** The one that `packet` gives a TCP segment. */
const SEQUENCE = 1;

const mapped = (address: string) =>
  Buffer.from(ipaddr.parse(familyOf(address) === ipv4 ? `::ffff:${address}` : address).toByteArray());
const shorts = (...values: number[]) => Buffer.from(Uint16Array.from(values).buffer);
const words = (...values: number[]) => Buffer.from(Uint32Array.from(values).buffer);

export function signedNote(wire: Wire, { client, frontend, ageSeconds = 0, key = LAB_KEY }: Claim): Buffer {
  const { id, secret } = deriveKey(key);
  const time = Math.floor(Date.now() / 1000) - ageSeconds;
  const note = Buffer.concat([
    mapped(client),
    mapped(frontend),
    shorts(CLIENT_PORT, 80),
    words(SEQUENCE, time, id),
    Buffer.of(1, 1, 0, 0, 0, 0, 0, 0),
  ]);
  const tuple = [mapped(wire.src), mapped(wire.dst), shorts(wire.sport, wire.dport), words(wire.protocol)];
  const options = ["-macopt", `hexkey:${Buffer.from(secret.buffer).toString("hex")}`, "-macopt", "size:8"];
  const input = Buffer.concat([...tuple, note]);
  return Buffer.concat([note, execFileSync("openssl", ["mac", ...options, "-binary", "SIPHASH"], { input })]);
}

export function notePacket(wire: Wire, note: Buffer): Buffer {
  const bytes = packet({ ...wire, flags: 0, payload: note });
  if (wire.protocol === UDP) bytes.writeUInt16BE(4, bytes.length - note.length - 4);
  return bytes;
}
