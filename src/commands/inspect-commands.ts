import { type Command, Option } from "commander";
import { flagsOf } from "../config/flags.ts";
import { FOR_SECONDS, repeated, seconds, withEventFilters, withFilters } from "./shared/options.ts";
import type { OutputFlags } from "./shared/output.ts";

/** The commands that read the pinned maps. */
export function addInspectCommands(program: Command): void {
  const command = (usage: string, description: string, examples: readonly string[]): Command =>
    program
      .command(usage)
      .description(description)
      .addOption(
        new Option("-o, --output <format>", "how to print").choices(["table", "json"]).default("table"),
      )
      .option("--bpf-root <dir>", "the bpffs that the agent uses (default: found)")
      .addHelpText("after", `\nExamples:\n${examples.map((example) => `  fairlead ${example}\n`).join("")}`);
  // commander hands --bpf-root to the top-level command, even after a subcommand.
  const flags = <T extends OutputFlags>(own: T): T => ({
    ...own,
    bpfRoot: flagsOf(program).get("bpf-root"),
  });

  command("status", "what is attached, the last sync, map use and drops", [
    "status",
    "status -o json",
  ]).action(async (own) => (await import("./status/command.ts")).status(flags(own)));

  command("services [namespace/name]", "frontends, policies and backends", [
    "services",
    "services default/web",
  ]).action(async (name, own) => (await import("./services/command.ts")).services(name, flags(own)));

  withFilters(
    command("flows", "the packet path's flows", [
      "flows --service kube-system/kube-dns",
      "flows --client 198.51.100.0/24 -o json",
    ]),
  ).action(async (own) => (await import("./flows/command.ts")).flows(flags(own)));

  command("explain <target>", "what happens to a connection, and why", [
    "explain 192.168.10.11:30080",
    "explain 10.96.0.10:53/udp --from 10.244.1.5",
    "explain localhost:30080",
    "explain default/web --probe",
    "explain default/web --from pod/client --probe",
  ])
    .option(
      "--from <client>",
      "pod, pod/NAME, node, outside or an address (default: whom the frontend is for)",
    )
    .option("--probe", "connect to each backend, from this node or the pod that --from names")
    .addOption(new Option("--pod-uid <uid>").hideHelp())
    .addOption(new Option("--pod-address <address>").argParser(repeated).hideHelp())
    .action(async (target, own) => (await import("./explain/command.ts")).explain(target, flags(own)));

  program
    .command("in-pod <protocol> [targets...]", { hidden: true })
    .action(async (protocol, targets) => (await import("./explain/pod.ts")).inPod(protocol, targets));

  withEventFilters(
    command("monitor", "new connections with their outcomes, moved flows and drops, live", [
      "monitor --failed",
      "monitor --service default/web -o json",
    ]),
  ).action(async (own) => (await import("./monitor/command.ts")).monitor(flags(own)));

  command("top [namespace/name]", "the traffic of this node's clients, for each Service or backend, live", [
    "top",
    "top default/web --for 10 -o json",
  ])
    .option(...FOR_SECONDS)
    .addOption(new Option("--totals <seconds>").argParser(seconds).hideHelp())
    .action(async (name, own) => (await import("./top/command.ts")).top(name, flags(own)));

  command("doctor", "check this node, before or after an install; exits with 2 if a finding is fatal", [
    "doctor",
    "doctor --socket-lb=host --cni-conf-dir /var/lib/rancher/k3s/agent/etc/cni/net.d",
    "doctor -o json",
  ])
    .option("--cni-conf-dir <dir>", "the CNI's configuration", "/etc/cni/net.d")
    .option("--cgroup-root <dir>", "the cgroup2 folder that the agent uses (default: found)")
    .option("--socket-lb <scope>", "before an install, what the agent will get: all (default) or host")
    .action(async (own) => {
      const global = flagsOf(program);
      const agent = { cgroupRoot: global.get("cgroup-root"), socketLb: global.get("socket-lb") };
      await (await import("./doctor/command.ts")).doctor({ ...flags(own), ...agent });
    });
}
