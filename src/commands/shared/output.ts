import { once } from "node:events";
import { stripVTControlCharacters, styleText } from "node:util";
import textTable from "text-table";
import { codeOf } from "../../fault.ts";
import { oneLine } from "../../model/text.ts";

export interface OutputFlags {
  readonly bpfRoot: string | undefined;
  readonly output: "table" | "json";
}

type Style = Parameters<typeof styleText>[0];
export type Cell = string | number | { readonly text: string; readonly style: Style };

const COLOUR: boolean = process.stdout.isTTY === true && !process.env.NO_COLOR && process.env.TERM !== "dumb";

// A reader may close the pipe, as `head` does, and that is no error.
process.stdout.on("error", (error) => {
  if (codeOf(error) !== "EPIPE") throw error;
  process.exit(0);
});

/** Waits for a slow reader, so that output never piles up in memory. */
export async function print(text: string): Promise<void> {
  if (!process.stdout.write(text)) await once(process.stdout, "drain");
}

export function warn(text: string): void {
  process.stderr.write(`fairlead: ${oneLine(text)}\n`);
}

export function printJson(value: unknown): Promise<void> {
  return print(`${JSON.stringify(value, undefined, 2)}\n`);
}

/** Escapes every control code but the newline. In a JSON string, the escape is JSON's own. */
export function printable(text: string): string {
  return text.replace(/[^\n]+/g, (line) => oneLine(line, Number.POSITIVE_INFINITY));
}

export function jsonLine(value: unknown): string {
  return printable(`${JSON.stringify(value)}\n`);
}

/**
 * Gives a function that tells whether the reader has gone. A container runtime keeps the output of a broken
 * `kubectl exec -i` open, and closes only its input. Input that was closed from the start, as by `ssh -n`, says nothing.
 */
export function watchReader({ hasHungUp }: { hasHungUp(descriptor: number): boolean }): () => boolean {
  const [stdin, stdout] = [0, 1];
  const hadInput = !hasHungUp(stdin);
  return () => hasHungUp(stdout) || (hadInput && hasHungUp(stdin));
}

/** Names come from users and files, and must not reach the terminal as control codes. */
function textOf(cell: Cell): string {
  if (typeof cell !== "object") return oneLine(String(cell), 2000);
  const text = textOf(cell.text);
  return COLOUR ? styleText(cell.style, text, { validateStream: false }) : text;
}

export function line(text: string): string {
  return `${textOf(text)}\n`;
}

export function heading(titles: readonly string[]): Cell[] {
  return titles.map((text) => ({ text, style: "bold" }));
}

export function table(rows: readonly (readonly Cell[])[]): string {
  const stringLength = (text: string): number => stripVTControlCharacters(text).length;
  const cells = rows.map((row) => row.map(textOf));
  return rows.length > 0 ? `${textTable(cells, COLOUR ? { stringLength } : {})}\n` : "";
}

export function duration(seconds: number): string {
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}

export function percent(share: number): string {
  return `${Number((100 * share).toFixed(share < 0.01 ? 2 : 1))}%`;
}

export function milliseconds(seconds: number): string {
  return `${(1000 * seconds).toFixed(seconds < 0.01 ? 2 : 0)} ms`;
}
