// A server answers with a header of fixed size and then the payload that it got. UDP has a header
// in each datagram, TCP one for the connection.
import { randomBytes } from "node:crypto";

export const HEADER_SIZE = 160;

export function encodeHeader(backend, client, clientPort) {
  return Buffer.from(`${JSON.stringify({ backend, client, clientPort }).padEnd(HEADER_SIZE - 1)}\n`);
}

export function decodeHeader(bytes) {
  try {
    return JSON.parse(bytes.toString("utf8", 0, HEADER_SIZE));
  } catch {
    return { error: "corrupt" };
  }
}

export function payloadOf({ text, size = 16 }) {
  return text === undefined ? randomBytes(size) : Buffer.from(text);
}
