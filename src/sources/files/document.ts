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

export const MAX_DEPTH: number = 100;
export const TOO_DEEP: string = `nested more than ${MAX_DEPTH} levels deep, which is the limit`;

export const MAX_DOCUMENTS: number = 100_000;
export const TOO_MANY: string = `more than ${MAX_DOCUMENTS} documents, which is the limit. Split the file`;

export function lineAt(text: string, offset: number): number {
  let line = 1;
  for (let at = text.indexOf("\n"); at !== -1 && at < offset; at = text.indexOf("\n", at + 1)) line++;
  return line;
}

/** Decodes UTF-8 or UTF-16, and ends every line with a bare line feed, since the YAML parser takes no lone CR. */
export function decode(bytes: Uint8Array): string {
  const text = new TextDecoder(encodingOf(bytes))
    .decode(bytes)
    .replace(/\r\n?/g, "\n")
    // Files joined with `cat` keep their byte order marks.
    .replace(/^\uFEFF/gm, "");
  const binary = text.indexOf("\0");
  if (binary !== -1) throw new BadText(lineAt(text, binary), "this is not UTF-8 or UTF-16 text");
  return text;
}

/** A file begins with a byte order mark or with ASCII, which UTF-16 pads with a zero. */
function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) return "utf-16be";
  return "utf-8";
}
