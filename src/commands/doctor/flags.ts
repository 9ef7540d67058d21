import { REPLACED_BY_FILE } from "../../config/flags.ts";
import { argumentsOf } from "../../host/processes.ts";
import { type Finding, notChecked, ok, SEE_THE_NODE, warning } from "../../model/finding.ts";
import { agentIsRunning } from "../shared/state.ts";
import type { NodeUnderCheck } from "./node.ts";

const PROGRAM = /(^|\/)(fairlead|dist\/cli\/main\.js)$/;

/** With the words after the program's name. */
export function agentProcesses(node: NodeUnderCheck): { pid: number; args: string[] }[] {
  return node.processes().all.flatMap(({ pid, hostNetwork }) => {
    const words = hostNetwork ? argumentsOf(pid) : [];
    const program = words.findIndex((word) => PROGRAM.test(word));
    const args = words.slice(program + 1);
    return program >= 0 && pid !== process.pid && /^(-|run$|hand-back$|$)/.test(args[0] ?? "")
      ? { pid, args }
      : [];
  });
}

function flagsIn(words: readonly string[]): string[] {
  return words.flatMap((word) => /^--([^=]+)/.exec(word)?.[1]?.replaceAll("_", "-") ?? []);
}

export function flags(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state || !agentIsRunning(state)) return [ok("No agent runs, so none has flags.")];
  const lines = agentProcesses(node).map(({ args }) => flagsIn(args));
  if (lines.length === 0) return [notChecked("The agent's process cannot be seen from here.", SEE_THE_NODE)];
  const given = new Set(lines.filter((line) => line.includes("config")).flat());
  const replaced = REPLACED_BY_FILE.filter((flag) => given.has(flag)).map((flag) => `--${flag}`);
  if (replaced.length === 0) return [ok("No config file overrides a flag of the agent.")];
  return [
    warning(
      `The agent's config file overrides these flags, so they have no effect: ${replaced.join(", ")}.`,
      "Set their fields in the file, which is the chart's value config, or use the chart's value of that name.",
    ),
  ];
}
