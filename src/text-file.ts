import { readFileSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";

/** UTF-8, or UTF-16 by its byte order mark. Lines end in a bare line feed, since the YAML parser takes no lone CR. */
export function decodeText(bytes: Uint8Array): string {
  return legacyHookDecode(bytes, "utf-8").replace(/\r\n?/g, "\n");
}

/** For every file that people write. */
export function readTextFile(path: string): string {
  return decodeText(readFileSync(path));
}
