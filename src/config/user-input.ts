import type { z } from "zod";
import { Fault } from "../fault.ts";
import { oneLine } from "../model/text.ts";
import { readConfigFile } from "./file.ts";
import type { Flags } from "./flags.ts";
import { IGNORED, type IgnoredSpec, OPTIONS, type OptionName, type OptionSpec } from "./options.ts";
import { fromFlag, SCHEMAS } from "./values.ts";

export type Values = {
  readonly [Name in OptionName]?: z.output<(typeof SCHEMAS)[(typeof OPTIONS)[Name]["syntax"]]>;
};

function isZero(value: unknown): boolean {
  return !value || (typeof value === "object" && Object.keys(value).length === 0);
}

/** What the operator gave, by kube-proxy's precedence, with each value checked on its own. */
export class UserInput {
  /** An option that was not given, or whose value is bad, is absent. */
  readonly values: Values;
  /** The options that have an effect, by their fields in a config file, for --write-config-to. */
  readonly fields: Map<string, unknown> = new Map();
  readonly #problems: string[] = [];
  readonly #flags: Flags;
  readonly #path: string | undefined;
  readonly #file: ReadonlyMap<string, unknown> = new Map();
  readonly #warnings: string[] = [];
  readonly #ignored: string[] = [];
  readonly #overridden: string[] = [];

  constructor(flags: Flags) {
    this.#flags = flags;
    this.#path = flags.get("config") || undefined;
    try {
      const file = this.#path === undefined ? undefined : readConfigFile(this.#path);
      this.#file = file?.fields ?? this.#file;
      this.#problems.push(...(file?.problems ?? []));
      this.#warnings.push(...(file?.warnings ?? []));
    } catch (error) {
      if (!(error instanceof Fault)) throw error;
      this.#problems.push(error.message);
    }
    this.values = Object.fromEntries(Object.entries(OPTIONS).map(([name, spec]) => [name, this.#read(spec)]));
    for (const spec of IGNORED) this.#readIgnored(spec);
  }

  get fromFile(): boolean {
    return this.#path !== undefined;
  }

  get problems(): readonly string[] {
    return this.#problems;
  }

  get warnings(): readonly string[] {
    const list = (names: string[], why: string): string[] =>
      names.length ? [`${why}: ${names.join(", ")}.`] : [];
    return [
      ...this.#warnings,
      ...list(this.#overridden, "As in kube-proxy, --config replaces these flags, so set them in the file"),
      ...list(this.#ignored, "These options have no effect here, and can be removed"),
    ];
  }

  /** What the operator calls the option: its flag or its field, whichever counts. */
  nameOf(name: OptionName): string {
    return this.#name(OPTIONS[name]);
  }

  /** For a value that is bad only together with others. */
  refuse(name: OptionName, problem: string): void {
    this.#problems.push(`${this.#place(OPTIONS[name])}: ${problem}`);
  }

  /** For an option that others leave without effect, or one of its keys that has none. */
  ignore(name: OptionName, key?: string): void {
    this.#ignored.push(key === undefined ? this.nameOf(name) : `${this.nameOf(name)}[${oneLine(key, 80)}]`);
  }

  #flagText({ flag }: OptionSpec): string | undefined {
    return flag === undefined ? undefined : this.#flags.get(flag);
  }

  #fileCounts(spec: OptionSpec): boolean {
    if (spec.flag === undefined) return true;
    return this.fromFile && spec.field !== undefined && !(spec.flagWins && this.#flagText(spec));
  }

  #name(spec: OptionSpec): string {
    return this.#fileCounts(spec) ? (spec.field ?? "") : `--${spec.flag}`;
  }

  #place(spec: OptionSpec): string {
    return `${this.#fileCounts(spec) ? `${oneLine(this.#path ?? "")}: ` : ""}${this.#name(spec)}`;
  }

  #written(spec: OptionSpec): unknown {
    if (this.#fileCounts(spec)) return this.#file.get(spec.field ?? "");
    const text = this.#flagText(spec);
    return text === undefined ? undefined : fromFlag(spec.syntax, text);
  }

  #checked(spec: OptionSpec): unknown {
    const written = this.#written(spec);
    if (written === undefined) return undefined;
    const { data, error } = SCHEMAS[spec.syntax].safeParse(written);
    for (const { path, message } of error?.issues ?? []) {
      const index = path.map((step) => `[${String(step)}]`).join("");
      this.#problems.push(`${this.#place(spec)}${index}: ${message}`);
    }
    return data;
  }

  #read(spec: OptionSpec): unknown {
    if (this.#fileCounts(spec) && this.#flagText(spec)) this.#overridden.push(`--${spec.flag}`);
    const value = this.#checked(spec);
    if (spec.field && value !== undefined) this.fields.set(spec.field, this.#written(spec));
    return value;
  }

  #readIgnored(spec: IgnoredSpec): void {
    const value = this.#checked(spec);
    if (this.#flagText(spec) !== undefined) this.#ignored.push(`--${spec.flag}`);
    if (this.#fileCounts(spec) && !isZero(value) && value !== spec.usual)
      this.#ignored.push(this.#name(spec));
  }
}
