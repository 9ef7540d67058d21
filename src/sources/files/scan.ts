import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { codeOf, messageOf } from "../../fault.ts";
import { oneLine } from "../../model/text.ts";
import { type Manifest, parseManifest } from "./manifest.ts";

export const MAX_FILE_MIB: number = 32;

/** Hidden names are editors' lock files and a ConfigMap volume's own folders. */
const MANIFEST_NAME = /^[^.].*\.(ya?ml|json)$/is;

/** The manifests at a path, each with a stamp that changes when the file does. */
export async function scan(path: string): Promise<Map<string, string>> {
  if (!(await stat(path)).isDirectory()) return new Map([[path, await stampOf(path)]]);
  const files = (await readdir(path, { withFileTypes: true }))
    .filter((entry) => !entry.isDirectory() && MANIFEST_NAME.test(entry.name))
    .map((entry) => join(path, entry.name));
  return new Map(await Promise.all(files.map(async (file) => [file, await stampOf(file)] as const)));
}

/** `stat` follows links, so a swapped link shows as another inode. */
async function stampOf(file: string): Promise<string> {
  try {
    const { dev, ino, size, mtimeNs, ctimeNs } = await stat(file, { bigint: true });
    return `${dev} ${ino} ${size} ${mtimeNs} ${ctimeNs}`;
  } catch (error) {
    return messageOf(error);
  }
}

/** Undefined if the file no longer has this stamp, since what was read may then be half of an edit. */
export async function load(file: string, stamp: string, nodeName: string): Promise<Manifest | undefined> {
  const bad = (cause: string): Manifest => ({
    entries: [],
    errors: [oneLine(`${file}: ${cause}`)],
    warnings: [],
  });
  try {
    const status = await stat(file);
    // Reading a pipe or a device might never end.
    if (!status.isFile()) return bad("this is not a regular file");
    if (status.size > MAX_FILE_MIB * 2 ** 20)
      return bad(`larger than ${MAX_FILE_MIB} MiB, which is the limit. Split it`);
    const bytes = await readFile(file);
    return (await stampOf(file)) === stamp ? await parseManifest(file, bytes, nodeName) : undefined;
  } catch (error) {
    return bad(`cannot be read (${codeOf(error) ?? messageOf(error)})`);
  }
}
