import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import type { Client, Dialled, Explanation } from "../../../src/commands/explain/explanation.ts";
import type { Node } from "../../lab/network/node.ts";

const DIST = fileURLToPath(new URL("../../../dist", import.meta.url));

const SCRIPT = `
  import { Explainer } from "../src/commands/explain/explainer.ts";
  import { openState } from "../src/commands/shared/state.ts";
  const explainer = new Explainer(openState(process.argv[1]));
  const questions = JSON.parse(process.argv[2]);
  console.log(JSON.stringify(await Promise.all(questions.map((question) => explainer.explain(...question)))));`;

/** The answers depend on the node's routes and sockets, and a command for each would take minutes. */
export async function explainOnNode(node: Node, questions: [Dialled, Client][]): Promise<Explanation[]> {
  const { outputFiles } = await build({
    stdin: { contents: SCRIPT, resolveDir: DIST },
    bundle: true,
    format: "esm",
    platform: "node",
    packages: "external",
    write: false,
  });
  // From there, the addon and the BPF object are where the bundle expects them.
  const command = [
    process.execPath,
    "--input-type=module",
    "-e",
    outputFiles[0]?.text ?? "",
    node.bpffs,
    JSON.stringify(questions),
  ];
  return JSON.parse(await node.spawn(command, { cwd: DIST }).output());
}
