#!/usr/bin/env node
import { createRequire } from "node:module";
import { constants } from "node:os";
import { Command, Option } from "commander";
import {
  count,
  FOR_SECONDS,
  repeated,
  seconds,
  withEventFilters,
  withFilters,
} from "../commands/shared/options.ts";
import { Fault } from "../fault.ts";
import { oneLine } from "../model/text.ts";
import { cleanup } from "./cleanup.ts";
import { doctor } from "./doctor.ts";
import { explain } from "./explain.ts";
import { maps } from "./maps.ts";
import { migrate } from "./migrate/migrate.ts";
import { monitor } from "./monitor.ts";
import { inAgent } from "./relay.ts";
import { status } from "./status.ts";
import { endProgress } from "./terminal.ts";
import { top } from "./top.ts";

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };

const program: Command = new Command("kubectl fairlead")
  .description("Move the nodes of a cluster to Fairlead, and inspect them")
  .version(version, "--version", "print the plugin's version")
  .option("--kubeconfig <file>", "as for kubectl")
  .option("--context <name>", "as for kubectl")
  .option("-n, --namespace <name>", "the chart's namespace (default: found, or else kube-system)")
  .addOption(new Option("-o, --output <format>", "how to print").choices(["table", "json"]).default("table"))
  .option("--timeout <seconds>", "how long a node has to answer", seconds, 20)
  .option("--parallel <nodes>", "how many nodes are asked at once", count, 16)
  .configureHelp({ showGlobalOptions: true });

const onAllNodes = (usage: string, description: string): Command =>
  program
    .command(usage)
    .description(description)
    // Several names after one flag would swallow the operand of a command that has one.
    .option(
      usage.includes(" ") ? "--node <name>" : "--node <names...>",
      "only this node; may be repeated",
      repeated,
    );

const onOneNode = (usage: string, description: string): Command =>
  program.command(usage).description(description).requiredOption("--node <name>", "the node", repeated);

const withPods = (command: Command): Command =>
  command
    .option("--image <image>", "Fairlead's image, for the privileged pod (default: the DaemonSet's)")
    .option(
      "--image-pull-secret <name>",
      "its pull secret; may be repeated (default: the DaemonSet's)",
      repeated,
    )
    .option("--start-timeout <seconds>", "how long the pod has to pull its image and start", seconds, 120);

onAllNodes(
  "status",
  "each node's state and figures; exits with 1 if one has no ready agent or kube-proxy",
).action((_, command) => status(command.optsWithGlobals()));

const withDoctor = (command: Command): Command =>
  withPods(command).option("--cni-conf-dir <dir>", "the CNI's configuration on the nodes", "/etc/cni/net.d");

withDoctor(onAllNodes("migrate", "run doctor, and move nodes from kube-proxy; safe to interrupt and repeat"))
  .option("--back", "move them back to kube-proxy")
  .option("--dry-run", "run doctor and show the plan, and change nothing")
  .option(
    "--step-timeout <seconds>",
    "how long a node has for each step, such as starting a pod",
    seconds,
    120,
  )
  .action((_, command) => migrate(command.optsWithGlobals()));

withDoctor(
  onAllNodes("doctor", "check each node, before or after an install; exits with 2 if a finding is fatal"),
)
  .addOption(
    new Option("--socket-lb <scope>", "before an install, what the agent will get").choices(["all", "host"]),
  )
  .action((_, command) => doctor(command.optsWithGlobals()));

withPods(onAllNodes("explain <namespace/name>", "which nodes serve a Service, and why the others do not"))
  .option("--from <client>", "pod, pod/NAME, node, outside or an address (default: whom the frontend is for)")
  .option("--probe", "connect to each backend, from each node or the pod that --from names")
  .action((target, _, command) => explain(target, command.optsWithGlobals()));

onOneNode("services [namespace/name]", "a node's frontends, policies and backends").action(
  (name, _, command) => inAgent("services", name, command.optsWithGlobals()),
);

withFilters(onOneNode("flows", "a node's flows")).action((_, command) =>
  inAgent("flows", undefined, command.optsWithGlobals()),
);

withEventFilters(
  onAllNodes("monitor", "new connections with their pods and outcomes, moved flows and drops, live"),
)
  .option("--pod <namespace/name>", "only from or to this pod")
  .action((_, command) => monitor(command.optsWithGlobals()));

onAllNodes("top [namespace/name]", "the traffic of each Service, or of each of its pods, live")
  .option(...FOR_SECONDS)
  .action((name, _, command) => top(name, command.optsWithGlobals()));

withPods(
  onOneNode("maps [names...]", "bpftool's dump of a node's maps (default: those that hold Services)"),
).action((names, _, command) => maps(names, command.optsWithGlobals()));

withPods(onOneNode("cleanup", "remove Fairlead's programs and maps from a node that has no agent")).action(
  (_, command) => cleanup(command.optsWithGlobals()),
);

// A signal's default action would skip the exit handlers, which end kubectl and delete the pods.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const)
  process.on(signal, () => {
    endProgress();
    process.exit(128 + constants.signals[signal]);
  });
// Progress that nobody reads is no reason to stop.
process.stderr.on("error", () => {});

try {
  await program.parseAsync();
  // A pipe takes its writes later, and exit() would cut them off.
  process.stdout.write("", () => process.exit(0));
} catch (error) {
  if (!(error instanceof Fault)) throw error;
  process.stderr.write(`fairlead: ${oneLine(error.message, 2000)}\n`, () => process.exit(1));
}
