import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { type Manifest, parseManifest } from "../../src/sources/files/manifest.ts";
import { service } from "./sources-support/context.ts";

const web = stringify(service("web"));
const list = (...items: object[]): object => ({ apiVersion: "v1", kind: "List", items });

function parse(content: string | Uint8Array): Promise<Manifest> {
  return parseManifest("m", typeof content === "string" ? Buffer.from(content) : content, "node-a");
}

describe("a manifest", () => {
  it.each<[string, string | Uint8Array]>([
    ["empty documents and other kinds", `---\n# note\n---\nkind: ConfigMap\n---\n${web}---\n`],
    ["another group's Service", `apiVersion: serving.knative.dev/v1\nkind: Service\n---\n${web}`],
    ["a List", stringify(list({ kind: "Secret" }, service("web")))],
    [
      "a ServiceList",
      JSON.stringify({ kind: "ServiceList", items: [{ ...service("web"), kind: undefined }] }),
    ],
    ["JSON values in a row", `{"kind":"Secret"}\n${JSON.stringify(service("web"), null, "\t")}`],
    ["CRLF and a byte order mark", `\uFEFF${web.replaceAll("\n", "\r\n")}`],
    ["lone carriage returns", web.replaceAll("\n", "\r")],
    ["files joined with their byte order marks", `\uFEFFkind: Secret\n---\n\uFEFF${web}`],
    ["UTF-16LE", Buffer.from(`\uFEFF${web}`, "utf16le")],
    ["UTF-16BE", Buffer.from(`\uFEFF${web}`, "utf16le").swap16()],
    [
      "anchors and merge keys",
      `x: &p {port: 80}\ny: &q {port: 1}\n${web.replace("port: 80", "<<: [*p, *q]")}`,
    ],
    ["one anchor used often", `x: &p 1\ny: [${"*p,".repeat(500)}]\n${web}`],
  ])("may have %s", async (_, content) => {
    expect(await parse(content)).toMatchObject({
      entries: [{ key: "default/web", record: { ports: [{ port: 80 }] } }],
      errors: [],
      warnings: [],
    });
  });

  it("reads yes as Kubernetes does", async () => {
    const pod = "kind: Pod\nmetadata: {name: p}\nspec: {hostNetwork: yes}";
    expect(await parse(pod)).toMatchObject({ entries: [{ record: undefined }], errors: [] });
  });

  const bomb = Array.from({ length: 9 }, (_, i) => `a${i + 1}: &a${i + 1} [${`*a${i},`.repeat(10)}]`);

  it.each([
    ["a tab", "kind: Service\nspec:\n\tports: []", /^m:3: Tabs/],
    [
      "a bad field",
      `kind: Secret\n---\n${stringify(service("web", "http"))}`,
      /^m:11: Service default\/web: spec.ports\[0\].port: .*"http"/,
    ],
    [
      "a missing field",
      "kind: Service\nmetadata: {name: a}\nspec:\n  type: NodePort",
      /^m:3: .*spec.ports: is missing/,
    ],
    ["a missing separator", web + web, /^m:10: Map keys must be unique/],
    ["prose", "\nhello", /^m:2: expected a Kubernetes object/],
    ["no kind", "metadata: {}", /^m:1: this object has no kind/],
    ["a kind in lower case", "kind: service", /must be written Service/],
    ["a stray mark in a kind", "kind: Service.", /is not a kind/],
    ["cut JSON", '{\n"kind": "Service",\n"spec": {', /^m:3: /],
    ["a comment in JSON", '{"kind": "Secret",\n// note\n"a": 1}', /^m:2: a comment must/],
    ["a Markdown fence", `\`\`\`yaml\n${web}`, /^m:1: "```"/],
    ["a template", "kind: Service\nname: {{ .Name }}", /^m:2: .*template/],
    ["binary data", "abc\n\0", /^m:2: this is not UTF-8/],
    ["an alias bomb", ["a0: &a0 x", ...bomb].join("\n"), /^m:1: Excessive alias count/],
    ["an alias inside its anchor", "&a [*a]", /^m:1: .*holds itself/],
    ["deep YAML", "- ".repeat(100_000), /^m:1: .*(nested too deeply|stack size)/],
    ["deep JSON", "[".repeat(100_000) + "]".repeat(100_000), /^m:1: .*nested too deeply/],
  ])("is refused for %s, with line and cause", async (_, content, message) => {
    expect((await parse(content)).errors).toEqual([expect.stringMatching(message)]);
  });

  it("warns of what only a cluster would fill in", async () => {
    const { warnings } = await parse(
      "kind: Service\nmetadata: {name: a}\nspec:\n  type: NodePort\n  ports:\n  - port: 80",
    );
    expect(warnings).toEqual([
      expect.stringMatching(/^m:6: .*port 80 has no NodePort/),
      expect.stringMatching(/^m:3: .*has no frontend/),
    ]);
  });

  it("names the line of a bad field in YAML and JSON, whatever surrounds it", async () => {
    const others = fc.array(
      fc.jsonValue({ maxDepth: 3 }).map((spec) => ({ kind: "Secret", spec })),
      { maxLength: 3 },
    );
    const property = fc.asyncProperty(others, others, fc.boolean(), async (before, after, json) => {
      const value = list(...before, service("web", "MARK"), ...after);
      const text = json ? JSON.stringify(value, null, 1) : stringify(value);
      const line = text.split("\n").findIndex((each) => each.includes("MARK")) + 1;
      expect((await parse(text)).errors).toEqual([expect.stringMatching(`^m:${line}: Service`)]);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it("gives only one-line messages, however it is damaged", async () => {
    const sample = fc.constantFrom(web, JSON.stringify(list(service("web")), null, 1));
    const property = fc.asyncProperty(
      sample,
      fc.nat(200),
      fc.string({ unit: "binary-ascii" }),
      async (text, at, junk) => {
        const { errors, warnings } = await parse(text.slice(0, at) + junk + text.slice(at));
        for (const message of [...errors, ...warnings]) expect(message).toMatch(/^m:\d+: \P{Cc}+$/u);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
