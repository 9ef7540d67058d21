import { parseDuration } from "../model/duration.ts";
import { PORT_RANGES_ANNOTATION, type ServiceRecord, SOURCE_RANGES_ANNOTATION } from "../model/records.ts";
import { shown } from "../model/text.ts";
import type { Notice, PortPlan, ServiceSettings } from "./plan.ts";

export type PortChange = (port: PortPlan) => PortPlan;

/** An annotation of Services. A feature lists its own, and the reference is made from them. */
export interface Annotation {
  /** A name begins with fairlead/. */
  readonly name: string;
  /** For the reference, in Markdown. */
  readonly values: string;
  readonly effect: string;
  /** Gives the change to the plan of each of the Service's ports, or else why the text cannot be used. */
  read?(text: string, service: ServiceRecord): PortChange | string;
}

/** "default" follows the agent's flag of the same name. */
export const DEFAULT_SETTINGS: ServiceSettings = {
  clientAddress: "default",
  socketLb: "default",
  algorithm: "default",
  failover: "default",
};

/** An annotation that picks the value of one field in the ports' entries of fl_services. */
export function setting<Key extends keyof ServiceSettings>(
  key: Key,
  { name, choices, effect }: { name: string; choices: readonly ServiceSettings[Key][]; effect: string },
): Annotation {
  return {
    name,
    values: choices.map((choice) => `\`${choice}\``).join(", "),
    effect,
    read: (text) =>
      choices.some((choice) => choice === text)
        ? (port) => ({ ...port, settings: { ...port.settings, [key]: text } })
        : `${shown(text)} is not one of ${choices.join(", ")}`,
  };
}

const LONGEST_MS = 24 * 3_600_000;

/** Gives milliseconds, or else why the value cannot be used. */
export function readDuration(written: unknown): number | string {
  const ms = typeof written === "object" ? undefined : parseDuration(String(written).trim());
  if (ms === undefined) return `${shown(written)} is not a duration, such as 30s or 5m`;
  return ms > LONGEST_MS ? `${shown(written)} is longer than 24h, which is the limit` : ms;
}

/** The first two count towards a Service's limits, so the planner reads them itself. */
export const CORE_ANNOTATIONS: readonly Annotation[] = [
  {
    name: PORT_RANGES_ANNOTATION,
    values: "Ranges of ports",
    effect: "[Serves them](services.md#port-ranges), each to the same port of a backend",
  },
  {
    name: SOURCE_RANGES_ANNOTATION,
    values: "CIDRs",
    effect: "[Drops other clients](services.md#source-ranges) on all external frontends",
  },
  setting("socketLb", {
    name: "fairlead/socket-lb",
    choices: ["all", "host"],
    effect: "Whether pods' TCP is [resolved in `connect()`](nodes.md#meshes-and-vms)",
  }),
];

export function ignored(name: string, why: string): Notice {
  return { reason: "InvalidAnnotation", message: `the annotation ${shown(name)} is ignored: ${why}.` };
}

/** A bad annotation gives a notice, and the Service is served without it. */
export function readAnnotations(
  service: ServiceRecord,
  ofFeatures: readonly Annotation[],
): { changes: PortChange[]; notices: Notice[] } {
  const [changes, notices]: [PortChange[], Notice[]] = [[], []];
  const { annotations } = service;
  if (!annotations) return { changes, notices };
  const known = [...CORE_ANNOTATIONS, ...ofFeatures];
  for (const { name, read } of known) {
    const written = annotations[name];
    if (!read || written === undefined) continue;
    // In a manifest, YAML makes a boolean of a bare true, and a number of bare digits.
    const change =
      typeof written === "object" ? `${shown(written)} is not text` : read(String(written), service);
    if (typeof change === "string") notices.push(ignored(name, change));
    else changes.push(change);
  }
  const names = known.map(({ name }) => name).sort();
  // Only the first, since an object may have thousands.
  const unknown = Object.keys(annotations).find((name) => !names.includes(name));
  if (unknown !== undefined) notices.push(ignored(unknown, `it is not one of ${names.join(", ")}`));
  return { changes, notices };
}
