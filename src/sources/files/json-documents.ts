/** JSON is YAML too, but JSON.parse is many times quicker. It tells no positions, so this finds them. */
import type { FieldPath } from "../../model/problem.ts";
import { lineAt, type ManifestDocument } from "./document.ts";

/** A string or a mark. The closing quote is optional so that an open string is scanned only once. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"?|[[\]{},]/g;

/** The values of a file, one or several in a row as `jq` prints them. Undefined if it is not strict JSON. */
export function jsonDocuments(text: string): ManifestDocument[] | undefined {
  if (!/^\s*(\{\s*["}]|\[)/.test(text)) return undefined;
  const documents: ManifestDocument[] = [];
  let read = 0;
  for (const end of valueEnds(text)) {
    const start = read;
    try {
      const value: unknown = JSON.parse(text.slice(start, end));
      documents.push({
        value,
        lineOf: (path) => lineAt(text, start + offsetOf(text.slice(start, end), path)),
      });
    } catch {
      return undefined;
    }
    read = end;
  }
  return text.slice(read).trim() === "" ? documents : undefined;
}

function* valueEnds(text: string): Generator<number> {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (opens(token)) depth++;
    if (closes(token) && --depth <= 0) yield index + 1;
  }
}

/** Where the longest part of the path that exists begins. The text is one valid JSON value. */
function offsetOf(text: string, path: FieldPath): number {
  /** The index or key at each level. Undefined where a key comes next. */
  const position: (string | number | undefined)[] = [];
  let matched = 0;
  let offset = 0;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    advance(position, token);
    if (offset === 0 && position.length === 1) offset = index;
    if (position.length < matched || (matched > 0 && position[matched - 1] !== path[matched - 1])) break;
    if (matched < path.length && position.length === matched + 1 && position[matched] === path[matched]) {
      // An element begins after its bracket or comma, a member at its key.
      offset = token.startsWith('"') ? index : index + 1 + text.slice(index + 1).search(/\S/);
      matched++;
    }
  }
  return offset;
}

function advance(position: (string | number | undefined)[], token: string): void {
  const top = position.length - 1;
  const current = position[top];
  if (opens(token)) position.push(token === "[" ? 0 : undefined);
  else if (closes(token)) position.pop();
  else if (token === ",") position[top] = typeof current === "number" ? current + 1 : undefined;
  else if (current === undefined) position[top] = JSON.parse(token);
}

function opens(token: string): boolean {
  return token === "{" || token === "[";
}

function closes(token: string): boolean {
  return token === "}" || token === "]";
}
