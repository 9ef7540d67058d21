import { readdirSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";

const bpf = new URL("../../bpf/", import.meta.url);

/** biome.json has the same rule for src/. */
it("the core of bpf/ includes no feature", () => {
  const headers = readdirSync(bpf, { recursive: true, encoding: "utf8" }).filter(
    (file) => file.endsWith(".h") && !file.startsWith("features/"),
  );
  expect(headers).toContain("tc.h");
  const includesFeature = (file: string) =>
    /#\s*include.*features\//.test(readFileSync(new URL(file, bpf), "utf8"));
  expect(headers.filter(includesFeature)).toEqual([]);
});
