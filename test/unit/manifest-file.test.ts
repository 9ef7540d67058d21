import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { type Manifest, parseManifest } from "../../src/sources/files/manifest.ts";
import { service } from "./sources-support/context.ts";

const web = stringify(service("web"));
const deployment = "kind: Deployment\nspec:\n  replicas: 1\n  replicas: 2\n";
const list = (...items: object[]): object => ({ apiVersion: "v1", kind: "List", items });

function parse(content: string | Uint8Array, name = "m"): Promise<Manifest> {
  return parseManifest(name, typeof content === "string" ? Buffer.from(content) : content, "node-a");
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
    ["a duplicate key in another kind", `${deployment}---\n${web}`],
    [
      "the same in a List",
      `kind: List\nitems:\n- {kind: Deployment, a: 1, a: 2}\n- ${JSON.stringify(service("web"))}`,
    ],
    [
      "no-break spaces in prose",
      `${web}# a\u00a0b\nnote: Hello,\u00a0world -\u00a0again\nquoted: "\u00a0"\n`,
    ],
    ["a no-break space in another kind", `kind: Secret\ndata:\n\u00a0\u00a0a: b\n---\n${web}`],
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

  it.each([
    ["values in a row", `{"kind":"Secret"}\n${JSON.stringify(service("web"), null, "\t")}\n`],
    ["comments and a last comma", `// note\n[${JSON.stringify(service("web"))},]`],
  ])("in JSON may have %s", async (_, content) => {
    expect(await parse(content, "m.json")).toMatchObject({ entries: [{ key: "default/web" }], errors: [] });
  });

  it.each([
    ["a cut", '{}\n{\n"spec": {', /^m.json:3: this is not JSON/],
    ["a comment that never ends", '{}\n/* note\n{"kind": "Service"}', /^m.json:2: this comment has no end/],
    ["YAML", "\nkind: Service", /^m.json:2: this is not JSON/],
    ["a no-break space", '{\n"kind":\u00a0"Service"}', /^m.json:2: .*no-break space/],
    ["deep nesting", "[".repeat(100_000) + "]".repeat(100_000), /^m.json:1: .*nested too deeply/],
  ])("in JSON is refused for %s", async (_, content, message) => {
    expect((await parse(content, "m.json")).errors.at(-1)).toMatch(message);
  });

  it("names a no-break space and its line, in place of whichever space it stands", async () => {
    const spaces = [...web.matchAll(/ /g)];
    expect(spaces.length).toBeGreaterThan(10);
    for (const { index } of spaces) {
      const line = web.slice(0, index).split("\n").length;
      const { errors } = await parse(`${web.slice(0, index)}\u00a0${web.slice(index + 1)}`);
      expect(errors, `at ${index}`).toEqual([expect.stringMatching(`^m:${line}: .*no-break space`)]);
    }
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
    ["the same before another kind", web + deployment, /^m:10: .*"kind" is there twice/],
    ["a duplicate key", `${web}  ports: []`, /^m:10: .*"ports" is there twice/],
    [
      "a no-break space before a comment",
      web.replace("port: 80", "port: 80\u00a0# web"),
      /^m:\d+: .*no-break space/,
    ],
    ["prose", "\nhello", /^m:2: expected a Kubernetes object/],
    ["no kind", "metadata: {}", /^m:1: this object has no kind/],
    ["a kind in lower case", "kind: service", /must be written Service/],
    ["a stray mark in a kind", "kind: Service.", /is not a kind/],
    ["cut JSON", '{\n"kind": "Service",\n"spec": {', /^m:3: /],
    ["a comment in JSON", '{"kind": "Service",\n// note\n"a": 1}', /^m:2: a comment must/],
    ["a Markdown fence", `\`\`\`yaml\n${web}`, /^m:1: "```"/],
    ["a template", "kind: Service\nname: {{ .Name }}", /^m:2: .*template/],
    ["binary data", "abc\n\0", /^m:2: this is not UTF-8/],
    ["an alias bomb", ["a0: &a0 x", ...bomb].join("\n"), /^m:1: Excessive alias count/],
    ["an alias inside its anchor", "&a [*a]", /^m:1: .*holds itself/],
    ["deep YAML", "- ".repeat(100_000), /^m:1: .*(nested too deeply|stack size)/],
    ["deep JSON", "[".repeat(100_000) + "]".repeat(100_000), /^m:1: .*(nested too deeply|stack size)/],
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
      const name = json ? "m.json" : "m";
      expect((await parse(text, name)).errors).toEqual([expect.stringMatching(`^${name}:${line}: Service`)]);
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
        const { errors, warnings } = await parse(
          text.slice(0, at) + junk + text.slice(at),
          text === web ? "m" : "m.json",
        );
        for (const message of [...errors, ...warnings]) expect(message).toMatch(/^m(.json)?:\d+: \P{Cc}+$/u);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});
