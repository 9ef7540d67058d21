// Bundles the agent with its libraries into dist/. As hundreds of files they would take a second to load.
import { chmodSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

/** An `import` of one of Node's modules runs all of its lazy getters, and http's load a second HTTP client. */
const requireBuiltins = {
  name: "require-builtins",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:/ }, ({ path, kind }) =>
      kind === "import-statement" ? { path, namespace: "builtin" } : undefined,
    );
    onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = require("${path}");`,
    }));
  },
};

const { metafile } = await build({
  entryPoints: { "cli/main": "src/cli/main.ts" },
  // What a command imports when it runs goes to a file of its own, as deep in the tree as src/native.ts.
  outdir: "dist",
  bundle: true,
  splitting: true,
  format: "esm",
  platform: "node",
  target: "node20",
  // jsonc-parser's CommonJS build loads its parts in a way that no bundler can follow.
  alias: { "jsonc-parser": "jsonc-parser/lib/esm/main.js" },
  // Names stay, for stack traces and profiles.
  minifyWhitespace: true,
  lineLimit: 120,
  // An ES module has no `require` of its own.
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
  plugins: [requireBuiltins],
  metafile: true,
  logLevel: "warning",
});

for (const file of readdirSync("dist", { recursive: true })) {
  if (file.endsWith(".js") && !metafile.outputs[`dist/${file}`]) rmSync(`dist/${file}`);
}
chmodSync("dist/cli/main.js", 0o755);

const inputs = Object.values(metafile.outputs).flatMap((output) => Object.keys(output.inputs));
const libraries = new Set(
  inputs.flatMap((input) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? []),
);
const notices = [...libraries].sort().map((folder) => {
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  return [
    `${name} ${version} (${license})`,
    ...files.map((file) => readFileSync(`${folder}/${file}`, "utf8")),
  ].join("\n\n");
});
writeFileSync("dist/LIBRARIES.txt", notices.join(`\n\n${"-".repeat(80)}\n\n`));
