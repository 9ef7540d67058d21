/** `make demo`: two nodes in namespaces, an agent on each that reads examples/, and real connections. */
import { cpSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Command, Option } from "commander";
import { KeyFile } from "../../test/lab/cluster-key.ts";
import { Lab } from "../../test/lab/lab.ts";
import { type CniName, cnis } from "../../test/lab/network/network.ts";
import { TARGET_PORT } from "../../test/lab/objects/service.ts";
import { groups, keptGroups, showConnections } from "./connections.ts";
import { openShell } from "./shell.ts";
import { showTop } from "./top.ts";

const hosts = {
  "node-a": "nodeA",
  "node-b": "nodeB",
  client: "client",
  "pod-a": "podOnA",
  "pod-b": "podOnB",
  outside: "outside",
} as const;

const { cni, shellOn } = new Command("scripts/demo.sh")
  .addOption(new Option("--cni <name>", "the pod network").choices(cnis).default("bridge"))
  .addOption(new Option("--shell-on <host>", "open a shell there afterwards").choices(Object.keys(hosts)))
  .parse()
  .opts<{ cni: CniName; shellOn?: keyof typeof hosts }>();

console.log(`
  outside ── router ──┬── node-a: pod-a (hostPort 8000), client
                      └── node-b: pod-b (Services "web" and "kept")

Making this network in namespaces (${cni}), and starting an agent on each node with examples/.`);

// Nothing here cleans up: scripts/in-lab.sh takes the whole lab away when this process ends.
try {
  const lab = await Lab.start({ cni, agents: false });
  const manifests = join(lab.folder, "examples");
  cpSync(fileURLToPath(new URL("../../examples", import.meta.url)), manifests, { recursive: true });
  const options = { source: ["--manifests", manifests], flags: [new KeyFile().flag] };
  await Promise.all([
    ...[lab.podOnA, lab.podOnB].map((pod) => pod.backendServer(TARGET_PORT)),
    ...lab.nodes.map((node) => lab.startAgent(node, options)),
  ]);

  const total = { made: 0, failed: 0 };
  await showConnections([...groups(lab), ...keptGroups(lab)], total);
  const { made, failed } = total;
  console.log(
    failed > 0 ? `\n${failed} of ${made} connections failed.` : `\nAll ${made} connections were answered.`,
  );
  if (failed > 0)
    for (const node of lab.nodes) console.error(`\nThe log of ${node.name}:\n${lab.agent(node).output}`);

  await showTop(lab);
  if (shellOn) {
    await openShell(lab[hosts[shellOn]], manifests);
  } else {
    console.log("To look around: make demo SHELL_ON=node-a");
  }
  process.exit(failed > 0 ? 1 : 0);
} catch (error) {
  console.error(`\nThe demo could not run: ${(error as Error).message}`);
  process.exit(1);
}
