/** Makes text from a file or a server safe to put in a one-line message. */
export function oneLine(text: string, limit: number = 500): string {
  const short = text.length > limit ? `${text.slice(0, limit)}...` : text;
  return short.replace(
    /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u${(character.codePointAt(0) ?? 0).toString(16).padStart(4, "0")}`,
  );
}

/** A value as a message shows it. */
export function shown(value: unknown): string {
  if (typeof value === "string") return `"${oneLine(value, 60)}"`;
  if (Array.isArray(value)) return "a list";
  return typeof value === "object" && value !== null ? "a mapping" : String(value);
}

export function firstFew(names: readonly string[]): string {
  return names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
}

/** Builds a key that is kept. V8 would keep the pieces of a template string too, at several times the memory. */
export function joined(...pieces: (string | number)[]): string {
  return pieces.join("");
}

/** The items of a list in an annotation, where people also break lines and leave a last comma. */
export function itemsOf(list: string): string[] {
  return list.split(/[\s,]+/).filter((item) => item !== "");
}
