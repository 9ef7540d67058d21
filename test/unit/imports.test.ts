/** Data moves one way. These rules cover imports of types too, which the linter's rule on cycles does not. */
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { inProject } from "../../bench/report.ts";
import { section } from "../lab/manual.ts";

const sources = (folder: string, ending: string) =>
  readdirSync(inProject(folder), { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(ending))
    .map((file) => ({ file, text: readFileSync(inProject(`${folder}/${file}`), "utf8") }));

const importsOf = new Map(
  sources("src", ".ts").map(({ file, text }) => [
    file,
    Array.from(text.matchAll(/(?:from |import\()"(\.[^"]+\.ts)"/g), ([, path = ""]) =>
      join(dirname(file), path),
    ),
  ]),
);
const imports = [...importsOf].flatMap(([from, all]) => all.map((to) => ({ from, to })));
/** Empty for a file that is not that deep in a folder. */
const folderOf = (file: string, depth = 0) => file.split("/").slice(0, -1)[depth] ?? "";

it("has no import cycle", () => {
  const checked = new Set<string>();
  const visit = (file: string, path: string[]): void => {
    expect(path, `${[...path, file].join(" > ")}`).not.toContain(file);
    if (checked.has(file)) return;
    for (const next of importsOf.get(file) ?? []) visit(next, [...path, file]);
    checked.add(file);
  };
  for (const file of importsOf.keys()) visit(file, []);
  expect(checked.size).toBeGreaterThan(100);
});

it("has each folder import only what docs/contributing.md allows it", () => {
  const rows = section("contributing.md", "The source tree").matchAll(/^\| `(\w+)` \|.*\|(.*)\|$/gm);
  const allowed = new Map(Array.from(rows, ([, folder, others = ""]) => [folder, others]));
  const breaks = imports.filter(({ from, to }) => {
    const others = allowed.get(folderOf(from)) ?? "";
    return !["", folderOf(from)].includes(folderOf(to)) && !others.match(`All|\`${folderOf(to)}\``);
  });
  expect(breaks).toEqual([]);
});

it.each(["commands", "features"])("has none of the %s import another", (kind) => {
  const breaks = imports.filter(({ from, to }) => {
    const [one, other] = [from, to].map((file) => (folderOf(file) === kind ? folderOf(file, 1) : ""));
    return one && other && other !== one && other !== "shared";
  });
  expect(breaks).toEqual([]);
});

it("has the core of bpf/ include no feature", () => {
  const headers = sources("bpf", ".h").filter(({ file }) => !file.startsWith("features/"));
  expect(headers.map(({ file }) => file)).toContain("tc.h");
  expect(headers.filter(({ text }) => /#\s*include.*features\//.test(text))).toEqual([]);
});
