import { print, printable } from "../commands/shared/output.ts";
import { oneLine } from "../model/text.ts";

const CLEAR_LINE: string = process.stderr.isTTY && process.env.TERM !== "dumb" ? "\r\u001b[K" : "";

/** On a terminal, each call replaces the line of the one before. */
export function showProgress(text: string): void {
  const line = CLEAR_LINE
    ? CLEAR_LINE + oneLine(text, (process.stderr.columns || 80) - 4)
    : `${oneLine(text)}\n`;
  process.stderr.write(line);
}

export function endProgress(): void {
  if (CLEAR_LINE) process.stderr.write(CLEAR_LINE);
}

export function printAsJson(value: unknown): Promise<void> {
  return print(printable(`${JSON.stringify(value, undefined, 2)}\n`));
}

/** The status holds however the process ends, also when a reader closes the pipe. */
export function exitWith(status: number): void {
  process.once("exit", () => {
    process.exitCode ||= status;
  });
}

/** A command line that the user can paste. */
export function commandLine(words: readonly string[]): string {
  return words
    .map((word) => (/^[\w@:=,./+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
}
