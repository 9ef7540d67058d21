import { mkdtempSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { run } from "./process.ts";

const built = new Map<string, Promise<string>>();

/** Compiles one C file, once for each test file, and gives the program's path. */
export function cTool(source: URL, ...flags: string[]): Promise<string> {
  const path = fileURLToPath(source);
  const build = async () => {
    const program = join(mkdtempSync("/run/lab/tool-"), basename(path, ".c"));
    await run("clang", ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", program, path, ...flags]);
    return program;
  };
  const program = built.get(path) ?? build();
  built.set(path, program);
  return program;
}
