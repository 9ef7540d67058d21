/** Reads --cluster-key-file. No message here quotes the file's content. */
import { statSync } from "node:fs";
import { Fault, messageOf } from "../fault.ts";
import { oneLine } from "../model/text.ts";
import { readTextFile } from "../text-file.ts";

const MAX_BYTES = 4096;
const MAX_KEYS = 4;
const MIN_LENGTH = 32;
const REMEDY = "Put one key on each line, as `openssl rand -base64 32` prints it.";

function readText(path: string): string {
  try {
    const stat = statSync(path);
    if (!stat.isFile()) throw new Error("it is not a plain file");
    if (stat.size > MAX_BYTES) throw new Error(`it is larger than ${MAX_BYTES} bytes`);
    return readTextFile(path);
  } catch (error) {
    throw new Fault(`--cluster-key-file ${oneLine(path)} cannot be read: ${messageOf(error)}.`);
  }
}

export function readKeyFile(path: string): string[] {
  return parseKeys(readText(path), `--cluster-key-file ${oneLine(path)}`);
}

/** The first key signs, and all are accepted. Throws a Fault if any line is not a key. */
export function parseKeys(text: string, origin: string): string[] {
  const refuse = (cause: string): never => {
    throw new Fault(`${origin}: ${cause}. ${REMEDY}`);
  };
  const keys = new Set<string>();
  for (const [index, written] of text.split("\n").entries()) {
    const line = written.trim();
    if (line === "" || line.startsWith("#")) continue;
    if (!/^[!-~]+$/.test(line)) refuse(`line ${index + 1} has a space, or a character that is not ASCII`);
    if (line.length < MIN_LENGTH) refuse(`line ${index + 1} has fewer than ${MIN_LENGTH} characters`);
    keys.add(line);
  }
  if (keys.size === 0) refuse("it holds no key");
  if (keys.size > MAX_KEYS) refuse(`it holds more than ${MAX_KEYS} keys`);
  return [...keys];
}
