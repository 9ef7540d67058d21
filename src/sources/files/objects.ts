import { type FieldPath, isMapping, type Problem } from "../../model/problem.ts";
import type { ObjectKind } from "../../model/records.ts";
import { shown } from "../../model/text.ts";

/** An object of a kind that Fairlead reads, and where it is in its document. */
export interface Found {
  readonly kind: ObjectKind;
  readonly object: unknown;
  readonly path: FieldPath;
}

const GROUPS: Readonly<Record<ObjectKind, string>> = {
  Service: "",
  EndpointSlice: "discovery.k8s.io",
  Pod: "",
  Node: "",
  ServiceCIDR: "networking.k8s.io",
};
export const KINDS: readonly ObjectKind[] = Object.keys(GROUPS) as ObjectKind[];

/** Opens lists and passes over other kinds. What is no Kubernetes object at all is a Problem. */
export function* objectsIn(
  value: unknown,
  path: FieldPath = [],
  implied?: ObjectKind,
): Generator<Found | Problem> {
  if (value === null) return;
  if (Array.isArray(value)) {
    for (const [index, item] of value.entries()) yield* objectsIn(item, [...path, index], implied);
  } else if (isMapping(value)) {
    yield* objectOrItems(value, path, implied);
  } else {
    yield { path, cause: `expected a Kubernetes object, not ${shown(value)}` };
  }
}

function* objectOrItems(
  object: Record<string, unknown>,
  path: FieldPath,
  implied?: ObjectKind,
): Generator<Found | Problem> {
  const { apiVersion, items } = object;
  const written = object.kind ?? implied;
  if (typeof written !== "string" || !/^[a-z][a-z\d-]*$/i.test(written)) {
    const cause = written ? `${shown(written)} is not a kind` : "this object has no kind";
    yield { path: [...path, "kind"], cause };
    return;
  }
  const bare = written.replace(/List$/i, "");
  const kind = KINDS.find((each) => each.toLowerCase() === bare.toLowerCase());
  if (bare !== "" && (kind === undefined || !inGroup(kind, apiVersion))) return;
  if (kind !== undefined && kind !== bare) {
    // Ignoring it as an unknown kind would hide the typo.
    yield { path: [...path, "kind"], cause: `the kind ${shown(bare)} must be written ${kind}` };
  } else if (written === kind) {
    yield { kind, object, path };
  } else if (items === undefined) {
    yield { path, cause: `this ${written} has no items` };
  } else {
    yield* objectsIn(items, [...path, "items"], kind);
  }
}

/** Other groups have kinds of the same name, such as Knative's Service. Their names all hold a dot. */
function inGroup(kind: ObjectKind, apiVersion: unknown): boolean {
  const group = (typeof apiVersion === "string" && /^([^/]*)\//.exec(apiVersion)?.[1]) || "";
  return !group.includes(".") || group === GROUPS[kind];
}
