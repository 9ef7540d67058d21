import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, it } from "vitest";
import { readKeyFile } from "../../src/config/key-file.ts";
import { deriveKey } from "../../src/features/keep/keys.ts";

const [A, B] = ["a".repeat(32), `${"b".repeat(43)}=`];
const folder = mkdtempSync(join(tmpdir(), "keys-"));

function read(content: string | Buffer) {
  writeFileSync(join(folder, "key"), content);
  return readKeyFile(join(folder, "key"));
}

it.each([
  ["no last line feed", `${A}\n${B}`],
  ["CRLF, blank lines, spaces and a comment", `# new\r\n ${A} \r\n\r\n\t${B}\r\n`],
  ["a byte order mark", `\ufeff${A}\n${B}\n`],
  ["UTF-16", Buffer.from(`\ufeff${A}\r\n${B}\r\n`, "utf16le")],
  ["a key twice", `${A}\n${B}\n${A}\n`],
])("reads a file with %s", (_, content) => {
  expect(read(content)).toEqual([A, B]);
});

it.each([
  ["", "holds no key"],
  [`${A}\nsecret`, "line 2 has fewer than 32"],
  [`${A} secret`, "line 1 has a space"],
  [Buffer.alloc(32, 0xfe), "not ASCII"],
  [[..."abcde"].map((letter) => A + letter).join("\n"), "more than 4 keys"],
  [A.repeat(200), "larger than 4096"],
])("refuses bad file %#, and quotes none of it", (content, why) => {
  expect(() => read(content)).toThrow(why);
  expect(() => read(content)).not.toThrow(/aaaa|secret/);
});

it("refuses a folder and a device", () => {
  for (const path of [folder, "/dev/zero"]) expect(() => readKeyFile(path)).toThrow("not a plain file");
});

it("derives the key that nodes of other releases do", () => {
  const { secret, id } = deriveKey(A);
  expect([Buffer.from(secret.buffer).toString("hex"), id]).toEqual([
    "4a912268c5bf24d4410073cbc50b23f7",
    3501288979,
  ]);
});
