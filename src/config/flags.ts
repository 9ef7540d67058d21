import { type Command, Option } from "commander";
import { ALL_OPTIONS, isList, type OptionSpec } from "./options.ts";

/** The text of each flag that was given, by its name without dashes. Repeated lists are joined by commas. */
export type Flags = ReadonlyMap<string, string>;

const BY_FLAG: ReadonlyMap<string, OptionSpec> = new Map(
  ALL_OPTIONS.flatMap((spec) => (spec.flag ? [[spec.flag, spec]] : [])),
);

/** Values stay text here, so that all the bad ones can be reported together later. */
export function addFlags(program: Command): Command {
  for (const [flag, { syntax, help }] of BY_FLAG) {
    const term = `${flag === "v" ? "-v, " : ""}--${flag}`;
    const option = new Option(`${term} <${help?.[0] || "value"}>`, help?.[1]).hideHelp(!help);
    if (syntax === "bool") option.flags = `${term}[=false]`;
    if (isList(syntax)) option.argParser((text, before?: string) => [before, text].filter(Boolean).join(","));
    program.addOption(option);
  }
  return program;
}

export function flagsOf(program: Command): Flags {
  return new Map(
    program.options.flatMap((option) => {
      const value: unknown = program.getOptionValue(option.attributeName());
      return typeof value === "string" ? [[option.name(), value]] : [];
    }),
  );
}

/** The flags that have no effect beside --config. */
export const REPLACED_BY_FILE: readonly string[] = [...BY_FLAG]
  .filter(([, { field, flagWins }]) => field !== undefined && !flagWins)
  .map(([flag]) => flag);

/** `next` takes the following word, for a flag whose value is not joined to it. */
function respell(arg: string, next: () => string | undefined): string[] {
  const [, written = "", value] = /^--([^=]+)(?:=(.*))?$/s.exec(arg.replace(/^-v(?==|$)/, "--v")) ?? [];
  const name = written.replaceAll("_", "-");
  // Any other value only changes the version that kube-proxy reports.
  if (name === "version") return /^(true|raw)$/.test(value ?? "true") ? ["--version"] : [];
  const spec = BY_FLAG.get(name);
  if (!spec) return [arg];
  // A boolean never takes the next word, and any other flag always does.
  const text = value ?? (spec.syntax === "bool" ? "true" : next());
  return [text === undefined ? `--${name}` : `--${name}=${text}`];
}

/** Rewrites the spellings that Go's pflag takes and commander does not. */
export function fromPflag(args: readonly string[]): string[] {
  const rest = [...args];
  const rewritten: string[] = [];
  for (let arg = rest.shift(); arg !== undefined; arg = rest.shift()) {
    if (arg === "--") return [...rewritten, arg, ...rest];
    rewritten.push(...respell(arg, () => rest.shift()));
  }
  return rewritten;
}
