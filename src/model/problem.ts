import type { z } from "zod";
import { shown } from "./text.ts";

export type FieldPath = readonly PropertyKey[];

/** What is wrong with one field of an object. */
export interface Problem {
  readonly path: FieldPath;
  readonly cause: string;
}

/** Reports a value that is left out while the rest of its object is served. */
export type Warn = (problem: Problem) => void;

/** Ends the reading of an object that cannot be served at all. */
export class BadField extends Error {
  readonly problem: Problem;

  constructor(path: FieldPath, cause: string) {
    super(explain({ path, cause }));
    this.problem = { path, cause };
  }
}

/** Such as `spec.ports[0].port: is missing`. */
export function explain({ path, cause }: Problem): string {
  const field = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`)).join("");
  return field === "" ? cause : `${field.replace(/^\./, "")}: ${cause}`;
}

const TYPE_NAMES: Readonly<Record<string, string>> = {
  object: "a mapping",
  array: "a list",
  string: "a string",
  boolean: "true or false",
};

export function expectation(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === "invalid_type") return `must be ${TYPE_NAMES[issue.expected] ?? issue.expected}`;
  if (issue.code === "invalid_value") return `must be one of ${issue.values.filter(Boolean).join(", ")}`;
  return undefined;
}

/** Throws a BadField for the first field that does not fit the schema. */
export function check<T>(schema: z.ZodType<T>, object: unknown): T {
  const result = schema.safeParse(object, { error: expectation });
  if (result.success) return result.data;
  const { path = [], message = "is not valid" } = result.error.issues[0] ?? {};
  const found = fieldAt(object, ...path);
  throw new BadField(path, found == null ? `is missing; it ${message}` : `${message}, not ${shown(found)}`);
}

/** Reads a field of an unchecked object, so that one to be left alone need not be valid. */
export function fieldAt(object: unknown, ...path: FieldPath): unknown {
  let value = object;
  for (const step of path) {
    if (typeof value !== "object" || value === null) return undefined;
    value = (value as Record<PropertyKey, unknown>)[step];
  }
  return value;
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
