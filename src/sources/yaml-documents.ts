import { Composer, type CST, type Document, isMap, isNode, isScalar, isSeq, Lexer, Parser } from "yaml";
import type { FieldPath } from "../model/problem.ts";
import { BadText, lineAt, MAX_DEPTH, type ManifestDocument, TOO_DEEP } from "./document.ts";
import { YamlValues } from "./yaml-values.ts";

/** The parser holds a whole document's tokens in memory, and needs a few hundred bytes for each. */
export const MAX_TOKENS: number = 3_000_000;

/** Gives one document at a time, so that only one syntax tree is alive. */
export function* yamlDocuments(text: string): Generator<ManifestDocument> {
  // The library's own check for repeated keys takes quadratic time.
  const composer = new Composer({ uniqueKeys: false, schema: "core", resolveKnownTags: false });
  const values = new YamlValues(text);
  for (const document of composer.compose(tokens(text))) {
    const [error] = document.errors;
    if (error) throw new BadText(lineAt(text, error.pos[0]), error.message);
    yield { value: values.of(document), lineOf: (path) => lineAt(text, offsetOf(document, path)) };
  }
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
