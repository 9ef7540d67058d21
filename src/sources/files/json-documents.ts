/** JSON is YAML too, but JSON.parse is many times quicker. It tells no positions, so jsonc-parser finds those. */
import { type JSONPath, visit } from "jsonc-parser";
import type { FieldPath } from "../../model/problem.ts";
import { lineAt, type ManifestDocument } from "./document.ts";

/** A string or a bracket. The closing quote is optional so that an open string is scanned only once. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[[\]{}]/g;

/** The values of a file, one or several in a row as `jq` prints them. Undefined if it is not strict JSON. */
export function jsonDocuments(text: string): ManifestDocument[] | undefined {
  if (!/^\s*(\{\s*["}]|\[)/.test(text)) return undefined;
  const documents: ManifestDocument[] = [];
  let [depth, read] = [0, 0];
  // Both parsers take only one value, so the brackets tell where each ends.
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (token === "{" || token === "[") depth++;
    if ((token !== "}" && token !== "]") || --depth > 0) continue;
    const [start, json] = [read, text.slice(read, index + 1)];
    try {
      documents.push({
        value: JSON.parse(json),
        lineOf: (path) => lineAt(text, start + offsetOf(json, path)),
      });
    } catch {
      return undefined;
    }
    read = index + 1;
  }
  return text.slice(read).trim() === "" ? documents : undefined;
}

/** Where the longest part of the path that exists begins. */
function offsetOf(json: string, path: FieldPath): number {
  let found = { offset: 0, depth: -1 };
  const enter = (offset: number, at: JSONPath): boolean => {
    const onPath = at.every((step, i) => step === path[i]);
    if (onPath && at.length > found.depth) found = { offset, depth: at.length };
    return onPath;
  };
  visit(json, {
    onObjectProperty: (key, offset, _length, _line, _column, at) => void enter(offset, [...at(), key]),
    onObjectBegin: (offset, _length, _line, _column, at) => enter(offset, at()),
    onArrayBegin: (offset, _length, _line, _column, at) => enter(offset, at()),
    // The library skips what `enter` refuses, and notices the end of that only if these two are there.
    onObjectEnd: () => {},
    onArrayEnd: () => {},
    onLiteralValue: (_value, offset, _length, _line, _column, at) => void enter(offset, at()),
  });
  return found.offset;
}
