import {
  Composer,
  type CST,
  type Document,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  Parser,
  type ScalarTag,
} from "yaml";
import { messageOf } from "../../fault.ts";
import type { FieldPath } from "../../model/problem.ts";
import { BadText, lineAt, type ManifestDocument, NO_BREAK_SPACE, syntaxError } from "./document.ts";
import { firstMistake } from "./yaml-mistakes.ts";

/** The library has no such limit, and holds a few hundred bytes for each token of a document. */
const MAX_TOKENS = 3_000_000;
/** The library's default of 100 would refuse a list of Services that share an anchor. */
const MAX_ALIASES = 20_000;

/** Kubernetes reads these as booleans. The library's YAML 1.1 would too, but makes numbers of some IPv6 addresses. */
const OLD_BOOLEAN: ScalarTag = {
  tag: "tag:yaml.org,2002:bool",
  default: true,
  test: /^(?:yes|Yes|YES|on|On|ON|no|No|NO|off|Off|OFF)$/,
  resolve: (text) => /^(?:yes|on)$/i.test(text),
};

/** Gives one document at a time, so that only one syntax tree is alive. */
export function* yamlDocuments(text: string): Generator<ManifestDocument> {
  // The parser would blame some later line for these.
  const pasted = /^\s*(```|\/\/|\/\*)/.exec(text);
  if (pasted) throw new BadText(lineAt(text, pasted[0].length), `"${pasted[1]}" is not YAML. Remove it`);
  const composer = new Composer({
    merge: true,
    uniqueKeys: false,
    customTags: [OLD_BOOLEAN],
    logLevel: "error",
  });
  for (const document of composer.compose(tokens(text))) {
    const [error] = document.errors;
    const mistake = firstMistake(document, text);
    // For a no-break space the parser would blame some other line.
    if (error && mistake?.cause !== NO_BREAK_SPACE) throw syntaxError(text, error.pos[0], error.message);
    if (mistake) throw new BadText(lineAt(text, mistake.offset), mistake.cause);
    yield { value: toValue(text, document), lineOf: (path) => lineAt(text, offsetOf(document, path)) };
  }
}

function toValue(text: string, document: Document.Parsed): unknown {
  try {
    return document.toJS({ maxAliasCount: MAX_ALIASES });
  } catch (error) {
    throw new BadText(lineAt(text, offsetOf(document, [])), messageOf(error));
  }
}

function* tokens(text: string): Generator<CST.Token> {
  const parser = new Parser();
  let count = 0;
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) {
      if (token.type === "document") count = 0;
      yield token;
      // The composer would go on to make an Error of each such token.
      if (token.type === "error") throw syntaxError(text, token.offset, token.message);
    }
    if (++count > MAX_TOKENS) {
      const cause = `this YAML document has more than ${MAX_TOKENS} tokens, which is the limit. Split it, or use a .json file`;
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
