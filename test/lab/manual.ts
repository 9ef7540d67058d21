import { readFileSync } from "node:fs";

/** What stands under a heading of a page in docs/, up to the next heading. */
export function section(page: string, heading: string): string {
  const text = readFileSync(new URL(`../../docs/${page}`, import.meta.url), "utf8");
  const found = text.split(/^#{2,} /m).find((part) => part.startsWith(`${heading}\n`));
  if (!found) throw new Error(`docs/${page} has no heading "${heading}".`);
  return found;
}

/** The names in backticks in the first column of its tables. */
export function firstColumn(text: string): string[] {
  return [...text.matchAll(/^\| (.*?) \|/gm)].flatMap(([, cell = ""]) =>
    [...cell.matchAll(/`(.*?)`/g)].map(([, name = ""]) => name),
  );
}
