import { PORT_RANGES_ANNOTATION, type ServiceRecord, SOURCE_RANGES_ANNOTATION } from "../model/records.ts";
import { shown } from "../model/text.ts";
import { ALGORITHMS, CLIENT_ADDRESS_MODES, type Notice, type ServiceSettings } from "./plan.ts";

/** "default" follows the agent's flag of the same name. */
export const DEFAULT_SETTINGS: ServiceSettings = {
  clientAddress: "default",
  socketLb: "default",
  algorithm: "default",
  failover: "default",
};

const ANNOTATIONS: {
  readonly [Key in keyof ServiceSettings]: { name: string; values: readonly ServiceSettings[Key][] };
} = {
  clientAddress: { name: "fairlead/client-address", values: CLIENT_ADDRESS_MODES },
  socketLb: { name: "fairlead/socket-lb", values: ["all", "host"] },
  algorithm: { name: "fairlead/algorithm", values: ALGORITHMS },
  failover: { name: "fairlead/failover", values: ["true", "false"] },
};

export const ANNOTATION_NAMES: readonly string[] = [
  ...Object.values(ANNOTATIONS).map(({ name }) => name),
  PORT_RANGES_ANNOTATION,
  SOURCE_RANGES_ANNOTATION,
];

export function ignored(name: string, why: string): Notice {
  return { reason: "InvalidAnnotation", message: `the annotation ${shown(name)} is ignored: ${why}.` };
}

/** A bad annotation gives a notice, and the Service is served without it. */
export function readAnnotations({ annotations }: ServiceRecord): {
  settings: ServiceSettings;
  notices: Notice[];
} {
  const notices: Notice[] = [];
  if (!annotations) return { settings: DEFAULT_SETTINGS, notices };

  const read = <Key extends keyof ServiceSettings>(key: Key): ServiceSettings[Key] => {
    const { name, values } = ANNOTATIONS[key];
    const written = annotations[name];
    // In a manifest, YAML makes a boolean of a bare true.
    const value = values.find(
      (allowed) => allowed === (typeof written === "boolean" ? String(written) : written),
    );
    if (value === undefined && written !== undefined)
      notices.push(ignored(name, `${shown(written)} is not one of ${values.join(", ")}`));
    return value ?? DEFAULT_SETTINGS[key];
  };
  const settings = {
    clientAddress: read("clientAddress"),
    socketLb: read("socketLb"),
    algorithm: read("algorithm"),
    failover: read("failover"),
  };
  // Only the first, since an object may have thousands.
  const unknown = Object.keys(annotations).find((name) => !ANNOTATION_NAMES.includes(name));
  if (unknown !== undefined)
    notices.push(ignored(unknown, `it is not one of ${ANNOTATION_NAMES.join(", ")}`));
  return { settings, notices };
}
