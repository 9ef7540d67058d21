import {
  type Alias,
  type Document,
  isAlias,
  isMap,
  isScalar,
  type ParsedNode,
  type Scalar,
  type YAMLMap,
} from "yaml";
import { shown } from "../../model/text.ts";
import { BadText, lineAt } from "./document.ts";

/** How many values the aliases of one file may stand for. */
export const MAX_ALIASED: number = 1_000_000;

/** Kubernetes reads YAML 1.1, in which these are booleans. */
const OLD_BOOLEAN = /^(?:(yes|Yes|YES|on|On|ON)|no|No|NO|off|Off|OFF)$/;

type Mapping = Record<string, unknown>;

/**
 * Turns a file's syntax trees into plain values. The library's `toJS` limits how often an anchor is used,
 * which refuses honest files, and names no line. This limits what the aliases add up to.
 */
export class YamlValues {
  readonly #text: string;
  readonly #anchors: Map<string, { value: unknown; size: number }> = new Map();
  /** Values so far, with aliases expanded. */
  #size: number = 0;
  #aliased: number = 0;

  constructor(text: string) {
    this.#text = text;
  }

  of(document: Document.Parsed): unknown {
    this.#anchors.clear();
    return this.#value(document.contents);
  }

  #value(node: ParsedNode | null): unknown {
    if (node === null) return null;
    if (isAlias(node)) return this.#alias(node);
    const before = this.#size++;
    let value: unknown;
    if (isScalar(node)) value = scalar(node);
    else if (isMap(node)) value = this.#mapping(node);
    else value = node.items.map((item) => this.#value(item));
    // An anchor counts only once its value is whole, so no value can hold itself.
    if (node.anchor) this.#anchors.set(node.anchor, { value, size: this.#size - before });
    return value;
  }

  #alias(node: Alias.Parsed): unknown {
    const anchor = this.#anchors.get(node.source);
    if (!anchor) throw this.#bad(node, `the alias ${shown(node.source)} has no anchor that ends before it`);
    this.#size += anchor.size;
    this.#aliased += anchor.size;
    if (this.#aliased > MAX_ALIASED) {
      throw this.#bad(node, `aliases expand to more than ${MAX_ALIASED} values, which is the limit`);
    }
    return anchor.value;
  }

  #mapping(node: YAMLMap.Parsed): Mapping {
    // With no prototype, "__proto__" is a key like any other.
    const own: Mapping = Object.create(null);
    let merged: Mapping[] = [];
    for (const { key, value } of node.items) {
      const name = this.#key(key);
      if (name === "<<") merged = merged.concat(this.#merged(key, value));
      else if (name in own)
        throw this.#bad(key, `the key ${shown(name)} appears twice. Is a "---" or "-" missing?`);
      else own[name] = this.#value(value);
    }
    // The mapping's own keys win, then those of the earlier merge.
    for (const [name, value] of merged.flatMap(Object.entries)) {
      if (!(name in own)) own[name] = value;
    }
    return own;
  }

  #key(node: ParsedNode): string {
    const key = this.#value(node);
    // YAML would take such a comment as part of the next key, and that field would be lost in silence.
    if (isScalar(node) && node.type === "PLAIN" && /^\/(\/|\*\s)/.test(String(key))) {
      throw this.#bad(node, 'a comment must begin with "#"');
    }
    if (typeof key !== "object" || key === null) return isScalar(node) ? String(node.value) : String(key);
    throw this.#bad(node, "a key must be plain text. Is this a template that was not rendered?");
  }

  #merged(key: ParsedNode, node: ParsedNode | null): Mapping[] {
    const sources = [this.#value(node)].flat();
    if (sources.every(isMapping)) return sources;
    throw this.#bad(key, '"<<" needs a mapping or a list of mappings');
  }

  #bad(node: ParsedNode, cause: string): BadText {
    return new BadText(lineAt(this.#text, node.range[0]), cause);
  }
}

function scalar({ value, type, tag }: Scalar): unknown {
  const old = type === "PLAIN" && !tag && typeof value === "string" && OLD_BOOLEAN.exec(value);
  return old ? old[1] !== undefined : value;
}

export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
