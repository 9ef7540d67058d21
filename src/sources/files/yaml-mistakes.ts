/** What is valid YAML, and yet would lose a field in silence. */
import {
  type Document,
  isMap,
  isNode,
  isScalar,
  type Node,
  type Pair,
  type Scalar,
  visit,
  type YAMLMap,
} from "yaml";
import { NO_BREAK_SPACE } from "./document.ts";
import { KINDS } from "./objects.ts";

export interface Mistake {
  readonly offset: number;
  readonly cause: string;
}

/** Where it takes the place of a space that YAML needs, or clings to a value. Within prose it does no harm. */
const MISPLACED_SPACE = /^(-+)?\u00a0|^\S*:\u00a0|\u00a0(#|$)|\n.*\u00a0/;

const at = (node: unknown, cause: string): Mistake => ({
  offset: (isNode(node) && node.range?.[0]) || 0,
  cause,
});

/** With `kind` twice, a separator is missing, and one of the two objects may be ours. */
function isOtherObject({ items }: YAMLMap): boolean {
  const [kind, again] = items.filter(({ key }) => isScalar(key) && String(key.value).trim() === "kind");
  const name = isScalar(kind?.value) ? String(kind.value.value).trim() : "";
  return !again && name !== "" && !name.endsWith("List") && !KINDS.some((ours) => ours === name);
}

function duplicateKey({ items }: YAMLMap): Mistake | undefined {
  const seen = new Set<unknown>();
  const again = items.find(({ key }) => isScalar(key) && seen.size === seen.add(key.value).size);
  return again && at(again.key, `Map keys must be unique, and "${again.key}" is there twice`);
}

function misplacedSpace({ type, source = "", range }: Scalar, text: string): Mistake | undefined {
  if (type !== "PLAIN" || !range || !MISPLACED_SPACE.test(source)) return undefined;
  return { offset: text.indexOf("\u00a0", range[0]), cause: NO_BREAK_SPACE };
}

function strayKey({ key }: Pair): Mistake | undefined {
  if (isMap(key)) return at(key, "a key must be plain text. Is this a template that was not rendered?");
  const isComment = isScalar(key) && key.type === "PLAIN" && /^\/(\/|\*\s)/.test(key.source ?? "");
  return isComment ? at(key, 'a comment must begin with "#"') : undefined;
}

/** Gives the first. An object of a kind that Fairlead does not read may have any. */
export function firstMistake(document: Document.Parsed, text: string): Mistake | undefined {
  let found: Mistake | undefined;
  const note = (mistake: Mistake | undefined): symbol | undefined => {
    found = mistake;
    return mistake && visit.BREAK;
  };
  // Our objects have fields with a `kind` too, such as an endpoint's targetRef.
  const isTopOrItem = (path: readonly (Document | Node | Pair)[]): boolean =>
    path.every((step) => !("key" in step) || String(step.key) === "items");
  visit(document, {
    Map: (_, map, path) => (isTopOrItem(path) && isOtherObject(map) ? visit.SKIP : note(duplicateKey(map))),
    Pair: (_, pair) => note(strayKey(pair)),
    Scalar: (_, scalar) => note(misplacedSpace(scalar, text)),
  });
  return found;
}
