import { Fault } from "../../fault.ts";
import { shown } from "../../model/text.ts";
import { type Cell, heading, type OutputFlags, print, printJson, table } from "../shared/output.ts";
import { examine } from "./checks.ts";
import type { DoctorOptions } from "./node.ts";

/** Not 1, which every command exits with for a wrong command line. */
const FATAL_STATUS = 2;
const STYLES = { ok: "green", "not checked": "dim", warning: "yellow", fatal: "red" } as const;

export async function doctor(flags: OutputFlags & Omit<DoctorOptions, "agentArgs">): Promise<void> {
  if (!/^(all|host)$/.test(flags.socketLb ?? "all"))
    throw new Fault(`--socket-lb ${shown(flags.socketLb)} is not a scope. Give all or host.`);
  const agentArgs: string[] | undefined = JSON.parse(process.env.FAIRLEAD_AGENT_ARGS ?? "null") ?? undefined;
  const checks = await examine({ ...flags, agentArgs });
  const count = (wanted: string): number => checks.filter(({ result }) => result === wanted).length;
  const fatal = count("fatal") > 0;
  // The status must hold however the process ends, also when a reader closes the pipe.
  if (fatal) {
    process.once("exit", () => {
      process.exitCode = FATAL_STATUS;
    });
  }
  if (flags.output === "json") return printJson({ fatal, checks });

  const rows = checks.flatMap(({ check, result, detail, remedy }): Cell[][] => [
    [check, { text: result, style: STYLES[result] }, detail],
    ...(remedy ? [["", "", `> ${remedy}`]] : []),
  ]);
  const summary = `Fatal: ${count("fatal")}. Warnings: ${count("warning")}. Not checked: ${count("not checked")}.`;
  await print(`${table([heading(["CHECK", "RESULT", "DETAIL"]), ...rows])}\n${summary}\n`);
}
