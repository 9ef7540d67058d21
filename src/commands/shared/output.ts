import { once } from "node:events";
import { styleText } from "node:util";
import { codeOf } from "../../fault.ts";
import { oneLine } from "../../model/text.ts";

export interface OutputFlags {
  readonly bpfRoot: string | undefined;
  readonly output: "table" | "json";
}

type Style = Parameters<typeof styleText>[0];
export type Cell = string | number | { readonly text: string; readonly style: Style };

const COLOUR: boolean = process.stdout.isTTY === true && !process.env.NO_COLOR && process.env.TERM !== "dumb";

// It is no error when the reader closes the pipe, as `head` does.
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

/** Names come from users and files, and must not reach the terminal as control codes. */
function plain(cell: Cell): string {
  return oneLine(typeof cell === "object" ? cell.text : String(cell), 2000);
}

export function row(cells: readonly Cell[], widths: readonly number[] = []): string {
  const padded = cells.map((cell, i) => {
    const text = plain(cell);
    const styled =
      COLOUR && typeof cell === "object" ? styleText(cell.style, text, { validateStream: false }) : text;
    return styled + " ".repeat(Math.max(0, (widths[i] ?? 0) - text.length));
  });
  return `${padded.join("  ").trimEnd()}\n`;
}

export function heading(titles: readonly string[]): Cell[] {
  return titles.map((text) => ({ text, style: "bold" }));
}

/** `widths` grows to fit the rows, so that the pages of one table can share it. */
export function table(rows: readonly (readonly Cell[])[], widths: number[] = []): string {
  for (const cells of rows)
    for (const [i, cell] of cells.entries()) widths[i] = Math.max(widths[i] ?? 0, plain(cell).length);
  return rows.map((cells) => row(cells, widths)).join("");
}

export function duration(seconds: number): string {
  if (seconds < 120) return `${Math.floor(seconds)}s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)}m` : `${Math.floor(seconds / 3600)}h`;
}
