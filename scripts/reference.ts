/** Writes what follows from the code: the tables of docs/reference.md, and what the chart knows of the flags. */
import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { isMap, type Node, type Pair, parseDocument, stringify, type YAMLMap } from "yaml";
import { ZodEnum } from "zod";
import { REPLACED_BY_FILE } from "../src/config/flags.ts";
import { ALL_OPTIONS, IGNORED, OPTIONS, type OptionSpec } from "../src/config/options.ts";
import { SCHEMAS } from "../src/config/values.ts";
import { FEATURES } from "../src/features/index.ts";
import { AGENT_METRICS } from "../src/metrics/agent.ts";
import { MAP_METRICS } from "../src/metrics/maps.ts";
import { API_UP, LOST_LINES } from "../src/metrics/process.ts";
import { CORE_ANNOTATIONS } from "../src/plan/annotations.ts";

const inProject = (path: string): string => fileURLToPath(new URL(`../${path}`, import.meta.url));
const read = (path: string): string => readFileSync(inProject(path), "utf8");
const code = (text: string | undefined): string => (text ? `\`${text}\`` : "");

function table(titles: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(" | ")} |\n`.replace(/ {2}/g, " ");
  return `${line(titles)}|${"---|".repeat(titles.length)}\n${rows.map(line).join("")}`;
}

function annotations(): string {
  const all = [...CORE_ANNOTATIONS, ...FEATURES.flatMap((feature) => feature.annotations ?? [])];
  const rows = all.map(({ name, values, effect }) => [code(name), values, effect]);
  return table(["annotation", "values", "effect"], rows);
}

function flags(): string {
  const flagOf = ({ flag }: OptionSpec): string => code(flag && `--${flag}`);
  const fieldOf = ({ field }: OptionSpec): string => code(field);
  const effectOf = ({ help, note }: OptionSpec): string =>
    [help?.[1].replace(/^./, (first) => first.toUpperCase()), note].filter(Boolean).join(". ");
  const rows = Object.values<OptionSpec>(OPTIONS).map((spec) => [
    flagOf(spec),
    fieldOf(spec),
    effectOf(spec),
  ]);
  const ignored = [flagOf, fieldOf].map((name) => IGNORED.map(name).filter(Boolean).join(", "));
  return table(["flag", "field", "effect"], [...rows, [...ignored, "None"]]);
}

/** A comment above a key describes it. A mapping whose keys have comments of their own gives a row for each. */
function valueRows(map: YAMLMap, prefix: string): string[][] {
  return (map.items as Pair<Node, Node>[]).flatMap(({ key, value }, i) => {
    const name = `${prefix}${key}`;
    if (isMap(value) && value.commentBefore) return valueRows(value, `${name}.`);
    const comment = key.commentBefore ?? (i === 0 ? map.commentBefore : undefined);
    if (!comment) throw new Error(`values.yaml has no comment for ${name}`);
    const byDefault = JSON.stringify(value).replace(/^(""|null|\[\]|\{\})$/, "");
    return [[code(name), code(byDefault), comment.replace(/\s+/g, " ").trim()]];
  });
}

function values(): string {
  const { contents } = parseDocument(read("charts/fairlead/values.yaml"));
  return table(["value", "default", "meaning"], valueRows(contents as YAMLMap, ""));
}

function metrics(): string {
  const ofFeatures = FEATURES.flatMap((feature) => feature.metrics ?? []);
  const all = [...AGENT_METRICS, ...MAP_METRICS, API_UP, LOST_LINES, ...ofFeatures];
  const rows = all.map(({ name, labels, help }) => [code(labels ? `${name}{${labels}}` : name), help]);
  return table(["metric", "meaning"], rows);
}

/** For the values that a regular expression can judge. It lets through whatever the agent takes. */
function patternOf({ syntax }: OptionSpec): string | undefined {
  const schema = SCHEMAS[syntax];
  if (schema instanceof ZodEnum) return `^(${schema.options.join("|")})$`;
  if (syntax === "bool") return "^(?i:1|t|true|0|f|false)$";
  if (syntax === "duration") return "^0$|[0-9.][a-zµμ]+$";
  return ["integer", "count", "size", "port", "bit"].includes(syntax) ? "^ *[-+]?[0-9]" : undefined;
}

function chartFlags(): string {
  const byFlag = (value: (spec: OptionSpec) => unknown): object =>
    Object.fromEntries(ALL_OPTIONS.flatMap((spec) => (spec.flag ? [[spec.flag, value(spec)]] : [])));
  const known = {
    replacedByFile: byFlag(({ flag = "" }) => REPLACED_BY_FILE.includes(flag)),
    patterns: byFlag(patternOf),
  };
  return `# The agent's flags. \`make reference\` writes this file.\n${stringify(known, { sortMapEntries: true })}`;
}

/** What each file should hold, by its path. */
export function generatedFiles(): Record<string, string> {
  const tables: Record<string, () => string> = { annotations, flags, values, metrics };
  const reference = read("docs/reference.md").replace(
    /(<!-- generated (\w+) -->\n).*?(<!-- end -->)/gs,
    (_, start, name, end) => `${start}${tables[name]?.()}${end}`,
  );
  return { "docs/reference.md": reference, "charts/fairlead/files/flags.yaml": chartFlags() };
}

if (process.argv[1] === fileURLToPath(import.meta.url))
  for (const [path, text] of Object.entries(generatedFiles())) writeFileSync(inProject(path), text);
