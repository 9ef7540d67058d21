import { itemsOf, shown } from "../../model/text.ts";

export const SPLIT_ANNOTATION = "fairlead/split";

const MOST_TARGETS = 16;
const MOST_WEIGHT = 1_000_000;
const MOST_CHARACTERS = 4096;

/** Each target's weight, by its name. */
export type Split = ReadonlyMap<string, number>;

/** Gives the split, or else why the value is none. */
export function readSplit(written: unknown): Split | string {
  if (typeof written !== "string") return `${shown(written)} is not text, such as "web-v1=90, web-v2=10"`;
  if (written.length > MOST_CHARACTERS) return `it has more than ${MOST_CHARACTERS} characters`;
  const items = itemsOf(
    written
      .split("=")
      .map((part) => part.trim())
      .join("="),
  );
  if (items.length === 0) return "it is empty";
  if (items.length > MOST_TARGETS) return `it has more than ${MOST_TARGETS} targets`;
  const split = new Map<string, number>();
  for (const item of items) {
    const [, name, digits] = /^([a-z0-9][a-z0-9-]{0,62})=(\d+)$/.exec(item) ?? [];
    if (name === undefined)
      return `${shown(item)} is not a Service of this namespace with a whole weight, such as web-v2=10`;
    if (split.has(name)) return `it names ${name} twice`;
    if (Number(digits) > MOST_WEIGHT) return `the weight of ${name} is over ${MOST_WEIGHT}`;
    split.set(name, Number(digits));
  }
  return [...split.values()].some((weight) => weight > 0) ? split : "every weight is 0";
}

export function showSplit(split: Split): string {
  return Array.from(split, ([name, weight]) => `${name}=${weight}`).join(", ");
}
