import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { inProject } from "../../bench/report.ts";
import { generatedFiles } from "../../scripts/reference.ts";
import { DROP_REASONS } from "../../src/datapath/nftables/tag.ts";
import { firstColumn, section } from "../lab/manual.ts";

const read = (path: string) => readFileSync(inProject(path), "utf8");
const pages = [
  "README.md",
  "CHANGELOG.md",
  "test/README.md",
  ...readdirSync(inProject("docs")).flatMap((name) => (name.endsWith(".md") ? [`docs/${name}`] : [])),
];

it("documents every drop reason, and no others", () => {
  const reasonsIn = (header: string) =>
    [...read(header).matchAll(/^\tDROP_(?!NONE)(\w+)/gm)].map(([, name = ""]) => name.toLowerCase()).sort();
  const usual = firstColumn(section("troubleshooting.md", "Drop reasons"));
  expect(usual).toContain("no_backend");
  expect(usual.toSorted()).toEqual(reasonsIn("bpf/lib/layout.h"));
  // Only the programs drop for keep's reasons, so the table has no tag for those.
  expect(usual).toEqual(expect.arrayContaining(Object.keys(DROP_REASONS)));
});

it.each(Object.entries(generatedFiles()))("has %s as `make reference` writes it", (path, text) => {
  expect(read(path)).toBe(text);
});

it.each(pages)("has a target for each link of %s", (page) => {
  const anchorsOf = (path: string) =>
    [...read(path).matchAll(/^#+ (.*)/gm)].map(([, title = ""]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = [...read(page).matchAll(/\]\(([^)#:]*)(?:#([^)]*))?\)/g)].filter(([, file, anchor]) => {
    const path = file ? join(dirname(page), file) : page;
    return !existsSync(inProject(path)) || (anchor && !anchorsOf(path).includes(anchor));
  });
  expect(broken.map(([link]) => link)).toEqual([]);
});
