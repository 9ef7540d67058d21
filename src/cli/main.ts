#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, Option } from "commander";
import { configFrom } from "../config/config.ts";
import { Fault } from "../fault.ts";

function oneLine(text: string): string {
  return text.replace(/[\p{Cc}\s]+/gu, " ").trim();
}

function untilSignal(): AbortSignal {
  const controller = new AbortController();
  for (const name of ["SIGTERM", "SIGINT"]) process.once(name, () => controller.abort());
  return controller.signal;
}

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };

const program: Command = new Command("fairlead")
  .description("An eBPF service load balancer for Kubernetes")
  .version(version)
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({
    outputError: (text, write) =>
      write(`fairlead: ${oneLine(text.replace(/^error: /, ""))}. See fairlead --help.\n`),
  })
  .option("--kubeconfig <file>", "how to reach the API server (default: the pod's service account)")
  .option("--manifests <path>", "read objects from a file or folder, not from an API server")
  .option("--hostname-override <name>", "this Node's name (default: the hostname)")
  .option("--cluster-cidr <cidrs>", "the pods' CIDR, or an IPv4 and an IPv6 one")
  .addOption(
    new Option("--socket-lb <scope>", "whose TCP is resolved in connect()")
      .choices(["all", "host"])
      .default("all"),
  )
  .option("--max-flows <count>", "the size of the flow table (default: 262144)")
  .option("--nat-port-range <first-last>", "source ports for translated flows (default: 12000-29999)")
  .option("--cgroup-root <dir>", "the cgroup2 folder above every process of the node (default: found)")
  .option("--bpf-root <dir>", "a mounted bpffs (default: found)");

program
  .command("run")
  .description("serve this node's Services and hostPorts")
  .action(async () => {
    const config = configFrom(program.opts());
    const signal = untilSignal();
    const { run } = await import("./run.ts");
    await run(config, signal).catch((error) => {
      if (!signal.aborted) throw error;
    });
  });

try {
  await program.parseAsync();
  process.exit(0);
} catch (error) {
  // Anything but a Fault is a bug of ours, and its stack is what a report needs.
  if (!(error instanceof Fault)) throw error;
  process.stderr.write(`fairlead: ${oneLine(error.message)}\n`);
  process.exit(1);
}
