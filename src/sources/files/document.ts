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
