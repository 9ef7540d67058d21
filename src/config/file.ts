import { statSync, writeFileSync } from "node:fs";
import { parseAllDocuments, stringify } from "yaml";
import { Fault, messageOf } from "../fault.ts";
import { isMapping } from "../model/problem.ts";
import { oneLine, shown } from "../model/text.ts";
import { readTextFile } from "../text-file.ts";
import { ALL_OPTIONS } from "./options.ts";
import { closest } from "./suggest.ts";

const KIND = "KubeProxyConfiguration";
const API_VERSION = "kubeproxy.config.k8s.io/v1alpha1";
/** The most that a ConfigMap holds. */
const MAX_BYTES = 1 << 20;

const FIELDS: readonly string[] = ALL_OPTIONS.flatMap(({ field }) => field ?? []);
const SECTIONS: readonly string[] = FIELDS.flatMap((field) =>
  Array.from(field.matchAll(/\./g), ({ index }) => field.slice(0, index)),
);

export interface ConfigFile {
  /** By dotted path. Nulls and empty strings mean "not set", and are left out. */
  readonly fields: Map<string, unknown>;
  readonly problems: string[];
  readonly warnings: string[];
}

type Mapping = Record<string, unknown>;

function readText(path: string): string {
  try {
    const stat = statSync(path);
    if (stat.size > MAX_BYTES || stat.isCharacterDevice()) throw new Error("it is larger than 1 MiB");
    return readTextFile(path);
  } catch (error) {
    throw new Fault(`--config ${oneLine(path)} cannot be read: ${messageOf(error)}. Name a ${KIND} file.`);
  }
}

/** Kubernetes reads YAML 1.1. kube-proxy starts in spite of a repeated key, and takes the last. */
function parse(path: string, warnings: string[]): unknown[] {
  const text = readText(path);
  const pasted = text.split("\n").findIndex((line) => /^[^#"']*\u00a0/.test(line));
  if (pasted >= 0)
    throw new Fault(
      `${oneLine(path)}:${pasted + 1}: there is a no-break space. Type a plain one in its place.`,
    );
  return parseAllDocuments(text, { version: "1.1", logLevel: "error" }).map((document) => {
    for (const { code, message, linePos } of document.errors) {
      const place = `${oneLine(path)}:${linePos?.[0].line ?? 1}`;
      if (code !== "DUPLICATE_KEY")
        throw new Fault(`${place}: ${oneLine(message.replace(/ at line \d.*/s, ""))}. Correct the YAML.`);
      warnings.push(`${place}: this key appears twice, and only the last counts. Remove one.`);
    }
    try {
      return document.toJS();
    } catch (error) {
      throw new Fault(`${oneLine(path)}: ${oneLine(messageOf(error))}. Correct the YAML.`);
    }
  });
}

function configuration(path: string, documents: readonly unknown[]): Mapping {
  const objects = documents.filter(isMapping);
  const [found, another] = objects.filter((object) => object.kind === KIND);
  if (another) throw new Fault(`${oneLine(path)} holds more than one ${KIND}. Keep one.`);
  if (!found) {
    const remedy = objects.some((object) => object.kind === "ConfigMap")
      ? "It is a ConfigMap: give the file inside it, config.conf."
      : `It needs "kind: ${KIND}" and "apiVersion: ${API_VERSION}".`;
    throw new Fault(`${oneLine(path)} holds no ${KIND}. ${remedy}`);
  }
  const { kind: _, apiVersion, ...fields } = found;
  if (apiVersion === API_VERSION) return fields;
  const cause = apiVersion === undefined ? "is missing" : `is ${shown(apiVersion)}`;
  throw new Fault(`${oneLine(path)}: apiVersion ${cause}. Write ${API_VERSION}.`);
}

function unknownField(field: string, key: string): string {
  // A field that is spelt right may be in the wrong section.
  const meant =
    closest(
      field,
      [...FIELDS, ...SECTIONS].filter((name) => name !== field),
    ) ?? FIELDS.find((name) => name.split(".").at(-1) === key);
  const remedy = FIELDS.includes(field)
    ? "Write it as nested keys."
    : meant
      ? `Did you mean ${meant}?`
      : "Remove it.";
  return `${shown(field)} is not a field of ${KIND}, and is ignored. ${remedy}`;
}

export function readConfigFile(path: string): ConfigFile {
  const file: ConfigFile = { fields: new Map(), problems: [], warnings: [] };
  const walk = (section: Mapping, prefix: string): void => {
    for (const [key, value] of Object.entries(section)) {
      if (value !== null && value !== "") take(prefix + key, key, value);
    }
  };
  const take = (field: string, key: string, value: unknown): void => {
    if (key.includes(".") || !(FIELDS.includes(field) || SECTIONS.includes(field)))
      file.warnings.push(`${oneLine(path)}: ${unknownField(field, key)}`);
    else if (FIELDS.includes(field)) file.fields.set(field, value);
    else if (isMapping(value)) walk(value, `${field}.`);
    else
      file.problems.push(
        `${oneLine(path)}: ${field}: ${shown(value)} is not a mapping. Indent its fields below it.`,
      );
  };
  walk(configuration(path, parse(path, file.warnings)), "");
  return file;
}

export function writeConfigFile(path: string, fields: ReadonlyMap<string, unknown>): void {
  const root: Mapping = { apiVersion: API_VERSION, kind: KIND };
  for (const [field, value] of fields) {
    const keys = field.split(".");
    let section = root;
    for (const key of keys.slice(0, -1)) {
      section[key] ??= {};
      section = section[key] as Mapping;
    }
    section[keys.at(-1) ?? ""] = value;
  }
  try {
    writeFileSync(path, stringify(root, { version: "1.1" }));
  } catch (error) {
    throw new Fault(
      `--write-config-to ${oneLine(path)}: ${messageOf(error)}. Name a file that can be written.`,
    );
  }
}
