import { type Command, Option } from "commander";
import { flagsOf } from "../config/flags.ts";
import { EVENT_TYPES } from "../event-types.ts";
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
  const filtered = (base: Command): Command =>
    base
      .option("--service <namespace/name>", "only this Service's, or this pod's hostPorts'")
      .option("--client <address>", "only from this address, address:port or CIDR")
      .option("--backend <address>", "only to this address, address:port or CIDR");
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

  filtered(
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
  ])
    .option("--from <client>", "pod, node, outside or an address (default: whom the frontend is for)")
    .option("--probe", "connect from this node to each backend")
    .action(async (target, own) => (await import("./explain/command.ts")).explain(target, flags(own)));

  filtered(
    command("monitor", "new connections, moved flows and drops, live", [
      "monitor --type drop",
      "monitor --service default/web -o json",
    ]),
  )
    .addOption(new Option("--type <types...>", "only these events").choices(EVENT_TYPES))
    .action(async (own) => (await import("./monitor/command.ts")).monitor(flags(own)));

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
