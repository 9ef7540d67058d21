import {
  createScanner,
  type JSONPath,
  type ParseError,
  parse,
  printParseErrorCode,
  visit,
} from "jsonc-parser";
import type { FieldPath } from "../../model/problem.ts";
import { lineAt, type ManifestDocument, syntaxError } from "./document.ts";

/** By the scanner's kinds of token: braces and brackets. */
const DEPTH_CHANGE: Readonly<Record<number, number>> = { 1: 1, 2: -1, 3: 1, 4: -1 };
const COMMENTS_AND_SPACE: readonly number[] = [12, 13, 14, 15];
const END_OF_TEXT = 17;

/** The values of a file, one or several in a row as `jq` prints them. Comments and last commas are allowed. */
export function* jsonDocuments(text: string): Generator<ManifestDocument> {
  const scanner = createScanner(text);
  while (scanner.scan() !== END_OF_TEXT) {
    const start = scanner.getTokenOffset();
    if (COMMENTS_AND_SPACE.includes(scanner.getToken())) {
      if (scanner.getTokenError()) throw syntaxError(text, start, "this comment has no end");
      continue;
    }
    let depth = DEPTH_CHANGE[scanner.getToken()] ?? 0;
    while (depth > 0 && scanner.scan() !== END_OF_TEXT) depth += DEPTH_CHANGE[scanner.getToken()] ?? 0;
    const json = text.slice(start, scanner.getPosition());
    const errors: ParseError[] = [];
    const value: unknown = parse(json, errors, { allowTrailingComma: true });
    const [first] = errors;
    if (first)
      throw syntaxError(text, start + first.offset, `this is not JSON (${printParseErrorCode(first.error)})`);
    yield { value, lineOf: (path) => lineAt(text, start + offsetOf(json, path)) };
  }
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
