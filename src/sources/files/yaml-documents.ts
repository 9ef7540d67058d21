import { Composer, type CST, type Document, isMap, isNode, isScalar, isSeq, Lexer, Parser } from "yaml";
import type { FieldPath } from "../../model/problem.ts";
import {
  BadText,
  lineAt,
  MAX_DEPTH,
  MAX_DOCUMENTS,
  type ManifestDocument,
  TOO_DEEP,
  TOO_MANY,
} from "./document.ts";
import { YamlValues } from "./yaml-values.ts";

/** The parser holds a whole document's tokens in memory, and needs a few hundred bytes for each. */
export const MAX_TOKENS: number = 3_000_000;

/** Gives one document at a time, so that only one syntax tree is alive. */
export function* yamlDocuments(text: string): Generator<ManifestDocument> {
  // The parser would blame some later line for these.
  const pasted = /^\s*(```|\/\/|\/\*)/.exec(text);
  if (pasted)
    throw new BadText(lineAt(text, pasted[0].length), `"${pasted[1]}" is neither YAML nor JSON. Remove it`);
  const values = new YamlValues(text);
  let count = 0;
  for (const document of compose(text)) {
    const [error] = document.errors;
    if (error) throw syntaxError(text, error.pos[0], error.message);
    if (++count > MAX_DOCUMENTS) throw new BadText(lineAt(text, document.range[0]), TOO_MANY);
    yield { value: values.of(document), lineOf: (path) => lineAt(text, offsetOf(document, path)) };
  }
}

function* compose(text: string): Generator<Document.Parsed> {
  // The library's own check for repeated keys takes quadratic time.
  const composer = new Composer({ uniqueKeys: false, schema: "core", resolveKnownTags: false });
  for (const token of tokens(text)) yield* withoutStacks(() => [...composer.next(token)]);
  yield* composer.end();
}

/** The composer makes an Error for every slip in a document, and their stack traces can take minutes. */
function withoutStacks<T>(work: () => T): T {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 0;
  try {
    return work();
  } finally {
    Error.stackTraceLimit = limit;
  }
}

function syntaxError(text: string, offset: number, message: string): BadText {
  const line = lineAt(text, offset);
  const invisible = text.split("\n", line).at(-1)?.includes("\u00a0");
  return new BadText(line, invisible ? `${message}. This line has a no-break space` : message);
}

/** Checks the limits token by token, before anything recurses or piles up. */
function* tokens(text: string): Generator<CST.Token> {
  const parser = new Parser();
  let count = 0;
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) {
      if (token.type === "document") count = 0;
      yield token;
      if (token.type === "error") throw new BadText(lineAt(text, token.offset), token.message);
    }
    // The stack also holds the document and the scalar being read.
    if (parser.stack.length > MAX_DEPTH + 2) throw new BadText(lineAt(text, parser.offset), TOO_DEEP);
    if (++count > MAX_TOKENS) {
      const cause = `this YAML document has more than ${MAX_TOKENS} tokens, which is the limit. Split it, or use JSON`;
      throw new BadText(lineAt(text, parser.offset), cause);
    }
  }
  yield* parser.end();
}

function offsetOf(document: Document.Parsed, path: FieldPath): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range[0] ?? document.range[0];
  for (const step of path) {
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
    const start = isSeq(node) ? node.items[Number(step)] : pair?.key;
    if (!isNode(start)) break;
    offset = start.range?.[0] ?? offset;
    node = pair ? pair.value : start;
  }
  return offset;
}
