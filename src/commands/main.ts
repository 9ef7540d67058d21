#!/usr/bin/env -S node --min-semi-space-size=4 --max-semi-space-size=4 --initial-old-space-size=64 --v8-pool-size=1 --disable-warning=DEP0040
// --min-semi-space-size, --initial-old-space-size: V8 would collect again and again while the heap first grows.
// --max-semi-space-size: V8 would take tens of MB more during a full sync, and is slow to give them back.
// --v8-pool-size: on one CPU, V8's helper threads would starve the thread that answers health checks.
// --disable-warning: client-node loads the deprecated punycode module, and the warning is not a JSON log line.

// Each command imports its code when it runs, so that none pays for another's libraries.
import { createRequire } from "node:module";
import { Command } from "commander";
import { addFlags, flagsOf, fromPflag } from "../config/flags.ts";
import { InvalidConfig } from "../config/invalid.ts";
import { closest } from "../config/suggest.ts";
import { Fault } from "../fault.ts";
import { shown } from "../model/text.ts";
import { addInspectCommands } from "./inspect-commands.ts";

/** commander and Node break their messages into lines. */
function unwrapped(text: string): string {
  return text.replace(/[\p{Cc}\s]+/gu, " ").trim();
}

function unknown(kind: string, word: string, names: readonly string[]): Fault {
  const meant = closest(word, names);
  return new Fault(
    `${shown(word)} is not a ${kind}. ${meant ? `Did you mean ${meant}?` : "See fairlead --help."}`,
  );
}

/** `run` is the default command, so it gets every word that is not a command, a known flag or its value. */
function strayWord(word: string): Fault {
  if (word.startsWith("-")) {
    const [flag = ""] = word.split("=");
    return unknown(
      "flag",
      flag,
      program.options.flatMap(({ long }) => long ?? []),
    );
  }
  if (/^(true|false)$/i.test(word))
    return new Fault(`${shown(word)} stands alone. Join it to its flag, as in --masquerade-all=${word}.`);
  return unknown(
    "command",
    word,
    program.commands.map((command) => command.name()),
  );
}

async function cleanup(bpfRoot?: string): Promise<void> {
  await (await import("./cleanup/command.ts")).cleanup(bpfRoot);
}

const { version } = createRequire(import.meta.url)("../../package.json") as { version: string };

const program: Command = addFlags(new Command("fairlead"))
  .description("An eBPF service load balancer for Kubernetes")
  .version(version, "--version", "print the version")
  .helpCommand(true)
  .addHelpText("after", "\nEvery other flag of kube-proxy 1.34 is accepted too. See docs/reference.md.")
  .configureOutput({
    outputError: (text, write) =>
      write(`fairlead: ${unwrapped(text.replace(/^error: |\.\s*$/g, ""))}. See fairlead --help.\n`),
  });

program
  .command("run", { isDefault: true })
  .description("serve this node's Services and hostPorts (the default)")
  .configureHelp({ showGlobalOptions: true })
  .allowExcessArguments()
  .allowUnknownOption()
  .action(async (_, { args }: Command) => {
    // What follows an unknown flag may be its value.
    const stray = args.filter((word, i) => i === 0 || word.startsWith("-"));
    if (stray.length > 0) throw new InvalidConfig(stray.map((word) => strayWord(word).message));
    await (await import("./run/command.ts")).start(flagsOf(program), cleanup);
  });

addInspectCommands(program);

const PROGRESS_FILE = ["--progress-file <file>", "where to keep the present step, as JSON"] as const;

program
  .command("take-over")
  .description("beside the agent, remove what kube-proxy left once it has stopped")
  .option("--proc-root <dir>", "the node's /proc", "/proc")
  .option("--cni-conf-dir <dir>", "the CNI's configuration", "/etc/cni/net.d")
  .option("--once", "exit when that is done")
  .option(...PROGRESS_FILE)
  .action(async (paths) => (await import("./take-over/command.ts")).runTakeOver(flagsOf(program), paths));

program
  .command("hand-back")
  .description("in place of the agent, serve until kube-proxy does, then drain and clean up")
  .option(...PROGRESS_FILE)
  .action(async (own) => (await import("./hand-back/command.ts")).runHandBack(flagsOf(program), own));

program
  .command("dial <targets...>", { hidden: true })
  .option("--no-pod")
  .action(async (targets, own) => (await import("./dial/command.ts")).dial(targets, own));

program
  .command("cleanup")
  .description("remove Fairlead's programs and maps from this node (takes --bpf-root)")
  .action(() => cleanup(flagsOf(program).get("bpf-root")));

try {
  await program.parseAsync(fromPflag(process.argv.slice(2)), { from: "user" });
  // A pipe takes its writes later, and exit() would cut them off.
  process.stdout.write("", () => process.exit(0));
} catch (error) {
  // Anything but a Fault is a bug of ours, and its stack is what a report needs.
  if (!(error instanceof Fault)) throw error;
  const problems = error instanceof InvalidConfig ? error.problems : [error.message];
  process.stderr.write(problems.map((problem) => `fairlead: ${unwrapped(problem)}\n`).join(""));
  process.exit(1);
}
