import { setImmediate as nextTurn } from "node:timers/promises";
import { nodeAddressesRecord } from "../../model/node.ts";
import { readObject, titleOf } from "../../model/objects.ts";
import { explain, type FieldPath } from "../../model/problem.ts";
import type { Kind, Records } from "../../model/records.ts";
import { oneLine } from "../../model/text.ts";
import { decodeText } from "../../text-file.ts";
import { advice } from "./advice.ts";
import { BadText, lineAt, type ManifestDocument } from "./document.ts";
import { jsonDocuments } from "./json-documents.ts";
import { type Found, objectsIn } from "./objects.ts";
import { yamlDocuments } from "./yaml-documents.ts";

export interface Entry {
  readonly kind: Kind;
  readonly key: string;
  /** Undefined for an object that is left alone. */
  readonly record: Records[Kind] | undefined;
}

/** What one file says. Each message is `name:line: cause`, and any error makes the whole file bad. */
export interface Manifest {
  readonly entries: Entry[];
  readonly errors: string[];
  readonly warnings: string[];
}

/** More would bury the log, and finding a line costs a pass over the text. */
const MAX_MESSAGES = 20;

export async function parseManifest(name: string, bytes: Uint8Array, nodeName: string): Promise<Manifest> {
  const manifest: Manifest = { entries: [], errors: [], warnings: [] };
  try {
    // Files joined with `cat` keep their byte order marks.
    const text = decodeText(bytes).replace(/^\uFEFF/gm, "");
    if (text.includes("\0"))
      throw new BadText(
        lineAt(text, text.indexOf("\0")),
        "this is not UTF-8, or UTF-16 with a byte order mark",
      );
    const documents = /\.json$/i.test(name) ? jsonDocuments : yamlDocuments;
    for (const document of documents(text)) {
      collect(manifest, oneLine(name), document, nodeName);
      if (manifest.errors.length > MAX_MESSAGES) break;
      // A long file must not hold up the health checks.
      await nextTurn();
    }
  } catch (error) {
    const bad =
      error instanceof RangeError ? new BadText(1, "this is nested too deeply, or holds itself") : error;
    if (!(bad instanceof BadText)) throw error;
    manifest.errors.push(`${oneLine(name)}:${bad.line}: ${oneLine(bad.message, 200)}`);
  }
  return manifest;
}

function collect(
  { entries, errors, warnings }: Manifest,
  name: string,
  document: ManifestDocument,
  nodeName: string,
): void {
  const note = (messages: string[], path: FieldPath, cause: string): void => {
    if (messages.length < MAX_MESSAGES) messages.push(`${name}:${document.lineOf(path)}: ${cause}`);
    else messages[MAX_MESSAGES] = `${name}: only the first ${MAX_MESSAGES} problems are shown`;
  };
  const read = ({ kind, object, path }: Found): void => {
    const { key, record, error, warnings: ignored } = readObject(kind, object, nodeName);
    const problems = error ? [error] : [...ignored, ...advice(kind, object, record)];
    for (const problem of problems) {
      note(
        error ? errors : warnings,
        [...path, ...problem.path],
        `${titleOf(kind, key)}: ${explain(problem)}`,
      );
    }
    entries.push({ kind, key, record });
    if (kind === "Node") entries.push({ kind: "NodeAddresses", key, record: nodeAddressesRecord(object) });
  };
  for (const found of objectsIn(document.value)) {
    if ("cause" in found) note(errors, found.path, found.cause);
    else read(found);
    if (errors.length > MAX_MESSAGES) return;
  }
}
