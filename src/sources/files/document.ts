import type { FieldPath } from "../../model/problem.ts";

/** One YAML document or JSON value of a file. */
export interface ManifestDocument {
  readonly value: unknown;
  /** The line of a field, or of the nearest thing around it that is written down. */
  lineOf(path: FieldPath): number;
}

/** Text that cannot be read as documents. */
export class BadText extends Error {
  readonly line: number;

  constructor(line: number, cause: string) {
    super(cause);
    this.line = line;
  }
}

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at !== -1 && at < offset; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

export const NO_BREAK_SPACE: string =
  "this line has a no-break space (U+00A0), as text from a web page may. Type a plain space in its place";

export function syntaxError(text: string, offset: number, message: string): BadText {
  const line = lineAt(text, offset);
  return new BadText(line, text.split("\n", line).at(-1)?.includes("\u00a0") ? NO_BREAK_SPACE : message);
}
