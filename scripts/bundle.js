// Bundles the agent and the kubectl plugin with their libraries into dist/. As hundreds of files they would take a second to load.
import { chmodSync, cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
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

/** client-node's config.js imports these for its own HTTP clients, which the agent does not use. With them it is 770 KB larger. */
const withoutClients = {
  name: "without-clients",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^(node-fetch|\.\/gen\/index\.js)$/ }, ({ path, importer }) =>
      importer.endsWith("client-node/dist/config.js") ? { path, namespace: "unused" } : undefined,
    );
    onLoad({ filter: /./, namespace: "unused" }, () => ({ contents: "module.exports = {};" }));
  },
};

const options = {
  outdir: "dist",
  bundle: true,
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
  plugins: [requireBuiltins, withoutClients],
  metafile: true,
  logLevel: "warning",
};

// What a command imports when it runs goes to a file of its own, as deep in the tree as src/native.ts.
const agent = await build({
  ...options,
  entryPoints: { "cli/main": "src/commands/main.ts" },
  splitting: true,
});
const plugin = await build({ ...options, entryPoints: { "kubectl/main": "src/kubectl/main.ts" } });
if ("src/native.ts" in plugin.metafile.inputs)
  throw new Error("src/kubectl imports src/native.ts, but the plugin must run where there is no addon.");

const outputs = { ...agent.metafile.outputs, ...plugin.metafile.outputs };
for (const file of readdirSync("dist", { recursive: true })) {
  if (file.endsWith(".js") && !outputs[`dist/${file}`]) rmSync(`dist/${file}`);
}
for (const program of ["dist/cli/main.js", "dist/kubectl/main.js"]) chmodSync(program, 0o755);
cpSync("src/datapath/iptables/legacy.sh", "dist/iptables-legacy.sh");

/** The licences of the libraries in these bundles. */
function notices(bundles) {
  const inputs = Object.values(bundles).flatMap((output) => Object.keys(output.inputs));
  const libraries = new Set(
    inputs.flatMap((input) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(input)?.[0] ?? []),
  );
  const texts = [...libraries].sort().map((folder) => {
    const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
    const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    return [
      `${name} ${version} (${license})`,
      ...files.map((file) => readFileSync(`${folder}/${file}`, "utf8")),
    ].join("\n\n");
  });
  return texts.join(`\n\n${"-".repeat(80)}\n\n`);
}
writeFileSync("dist/LIBRARIES.txt", notices(outputs));

// The plugin is also a package of its own, for machines that cannot build the addon.
const pluginDist = "packages/kubectl-fairlead/dist";
cpSync("dist/kubectl", `${pluginDist}/kubectl`, { recursive: true });
cpSync("LICENSE", `${pluginDist}/LICENSE`);
writeFileSync(`${pluginDist}/LIBRARIES.txt`, notices(plugin.metafile.outputs));
