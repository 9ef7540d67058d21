import { type Cell, table } from "../shared/output.ts";

/** Events come one at a time, so the columns are as wide as most need. */
const WIDTHS: readonly number[] = [12, 7, 24, 3, 22, 2, 22];

export function eventLine(time: string, type: string, isBad: boolean, rest: readonly string[]): string {
  const [when = "", what = "", ...others] = [time.slice(11, 23), type, ...rest].map((text, i) =>
    text.padEnd(WIDTHS[i] ?? 0),
  );
  const kind: Cell = { text: what, style: isBad ? "red" : "green" };
  return table([[when, kind, ...others]]);
}
