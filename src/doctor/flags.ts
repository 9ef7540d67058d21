import { readFileSync } from "node:fs";
import { ifReadable } from "../host/processes.ts";
import { agentIsRunning } from "../inspect/state.ts";
import { type Finding, notChecked, ok, warning } from "./finding.ts";
import type { NodeUnderCheck } from "./node.ts";

const PROGRAM = /(^|\/)(fairlead|dist\/cli\/main\.js)$/;

/** The words after the program's name, for each process of the node that runs Fairlead. */
function commandLines(node: NodeUnderCheck): string[][] {
  return node.processes().all.flatMap(({ pid, hostNetwork }) => {
    if (!hostNetwork || pid === process.pid) return [];
    const words = (ifReadable(() => readFileSync(`/proc/${pid}/cmdline`, "utf8")) ?? "").split("\0");
    const program = words.findIndex((word) => PROGRAM.test(word));
    return program < 0 ? [] : [words.slice(program + 1)];
  });
}

function flagsIn(words: readonly string[]): string[] {
  return words.flatMap((word) => /^--([^=]+)/.exec(word)?.[1]?.replaceAll("_", "-") ?? []);
}

export function flags(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state || !agentIsRunning(state)) return [ok("No agent runs, so none has flags.")];
  const lines = commandLines(node).map(flagsIn);
  if (lines.length === 0)
    return [
      notChecked("The agent's process cannot be seen from here.", "Run doctor in its pod, or on the node."),
    ];
  const given = new Set(lines.filter((line) => line.includes("config")).flat());
  const replaced = node.replacedByFile.filter((flag) => given.has(flag)).map((flag) => `--${flag}`);
  if (replaced.length === 0) return [ok("No config file overrides a flag of the agent.")];
  return [
    warning(
      `The agent's config file overrides these flags, so they have no effect: ${replaced.join(", ")}.`,
      "Set their fields in the file, which is the chart's value config, or use the chart's value of that name.",
    ),
  ];
}
