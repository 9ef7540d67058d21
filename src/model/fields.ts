/** Fields that several kinds share. Optional ones are `nullish`: Kubernetes reads null as absent. */
import * as z from "zod";
import { canonical, canonicalCidr } from "./address.ts";
import { BadField, type FieldPath, fieldAt, type Warn } from "./problem.ts";
import { compact, type ObjectRecord, type Protocol } from "./records.ts";
import { shown } from "./text.ts";

export const DEFAULT_NAMESPACE: string = "default";

export function nameField(limit: number): z.ZodString {
  return z
    .string()
    .max(limit, `must be at most ${limit} characters`)
    .regex(/^[\w.-]*$/, "must hold only letters, digits, '-', '.' and '_'");
}

export function rangeField(min: number, max: number): z.ZodNumber {
  return z.int(`must be a number from ${min} to ${max}`).min(min).max(max);
}

/** Go writes an unset enum as "", and reads that as the default. */
export function choiceField<const T extends string>(...values: T[]): z.ZodType<T | "" | null | undefined> {
  return z.literal([...values, ""]).nullish();
}

export const portField: z.ZodNumber = rangeField(1, 65535);
export const optionalPortField: z.ZodType<number | null | undefined> = rangeField(0, 65535).nullish();
export const protocolField: z.ZodType<Protocol | "" | null | undefined> = choiceField("TCP", "UDP", "SCTP");

export const metadataField = z.object({
  name: nameField(253).min(1, "must be a name"),
  namespace: nameField(63).nullish(),
  uid: nameField(253).nullish(),
  creationTimestamp: z.string().nullish(),
  deletionTimestamp: z.string().nullish(),
});

export function identity(metadata: z.infer<typeof metadataField>): ObjectRecord {
  return {
    namespace: metadata.namespace || DEFAULT_NAMESPACE,
    name: metadata.name,
    uid: metadata.uid ?? "",
    created: milliseconds(metadata.creationTimestamp),
  };
}

export function milliseconds(timestamp: unknown): number {
  return (typeof timestamp === "string" && Date.parse(timestamp)) || 0;
}

/** These labels hand an object to another proxy, or to none, whatever their value. */
export const SKIP_LABELS: readonly string[] = [
  "service.kubernetes.io/service-proxy-name",
  "service.kubernetes.io/headless",
];

export function hasSkipLabel(object: unknown): boolean {
  return SKIP_LABELS.some((label) => fieldAt(object, "metadata", "labels", label) !== undefined);
}

export function requiredAddress(text: string, path: FieldPath): string {
  const address = canonical(text);
  if (address === undefined) throw new BadField(path, `must be an IP address, not ${shown(text)}`);
  return address;
}

/** Gives the address, or warns and gives nothing: made for `flatMap`. */
export function optionalAddress(text: string, path: FieldPath, warn: Warn): string[] {
  const address = canonical(text);
  if (address !== undefined) return [address];
  warn({ path, cause: `${shown(text)} is not an IP address and is ignored` });
  return [];
}

export function distinct<T>(items: readonly T[]): readonly T[] {
  return compact(items.length > 1 ? [...new Set(items)] : items);
}

export function requiredCidr(text: string, path: FieldPath): string {
  const cidr = canonicalCidr(text);
  if (cidr === undefined) throw new BadField(path, `must be a CIDR, not ${shown(text)}`);
  return cidr;
}
