import { crc32 } from "node:zlib";
import * as z from "zod";
import { canonical, familyOf } from "./address.ts";
import {
  DEFAULT_NAMESPACE,
  hasSkipLabel,
  metadataField,
  milliseconds,
  nameField,
  optionalPortField,
  protocolField,
} from "./fields.ts";
import { BadField, check, fieldAt } from "./problem.ts";
import {
  compact,
  type Endpoint,
  type Family,
  NONE,
  objectKey,
  type SlicePort,
  type SliceRecord,
} from "./records.ts";
import { shown } from "./text.ts";

export const SERVICE_LABEL = "kubernetes.io/service-name";
const TRIGGER_ANNOTATION = "endpoints.kubernetes.io/last-change-trigger-time";

const condition = z.boolean().nullish();
const hints = z.array(z.object({ name: z.string() })).nullish();
const endpoint = z.object({
  addresses: z.array(z.string()),
  conditions: z.object({ ready: condition, serving: condition, terminating: condition }).nullish(),
  nodeName: z.string().nullish(),
  targetRef: z.object({ uid: z.string().nullish() }).nullish(),
  hints: z.object({ forZones: hints, forNodes: hints }).nullish(),
});
const port = z.object({ name: nameField(63).nullish(), protocol: protocolField, port: optionalPortField });
const schema = z.compile(
  z.object({
    metadata: metadataField.extend({ labels: z.object({ [SERVICE_LABEL]: nameField(253) }) }),
    addressType: z.literal(["IPv4", "IPv6"]),
    endpoints: z.array(endpoint).nullish(),
    ports: z.array(port).nullish(),
  }),
);

export function sliceRecord(object: unknown): SliceRecord | undefined {
  const owner = fieldAt(object, "metadata", "labels", SERVICE_LABEL) ?? "";
  if (owner === "" || fieldAt(object, "addressType") === "FQDN" || hasSkipLabel(object)) return undefined;
  const { metadata, addressType, endpoints, ports } = check(schema, object);
  return {
    service: objectKey(metadata.namespace || DEFAULT_NAMESPACE, metadata.labels[SERVICE_LABEL]),
    family: addressType,
    ports: compact((ports ?? []).map(portOf).filter((each) => each !== undefined)),
    endpoints: compact(
      (endpoints ?? [])
        .map((each, i) => endpointOf(each, i, addressType))
        .filter((each) => each !== undefined),
    ),
    triggered: milliseconds(fieldAt(object, "metadata", "annotations", TRIGGER_ANNOTATION)),
  };
}

function portOf(written: z.infer<typeof port>): SlicePort | undefined {
  return written.port
    ? { name: written.name ?? "", protocol: written.protocol || "TCP", port: written.port }
    : undefined;
}

function endpointOf(written: z.infer<typeof endpoint>, index: number, family: Family): Endpoint | undefined {
  // The API gives further addresses no meaning.
  const first = written.addresses[0];
  if (first === undefined) return undefined;
  const address = canonical(first);
  if (address === undefined || familyOf(address) !== family) {
    throw new BadField(
      ["endpoints", index, "addresses", 0],
      `must be an ${family} address, not ${shown(first)}`,
    );
  }
  return {
    address,
    ready: written.conditions?.ready ?? true,
    serving: written.conditions?.serving ?? true,
    terminating: written.conditions?.terminating ?? false,
    nodeName: written.nodeName ?? "",
    pod: written.targetRef?.uid ? crc32(written.targetRef.uid) >>> 2 : undefined,
    zoneHints: namesOf(written.hints?.forZones),
    nodeHints: namesOf(written.hints?.forNodes),
  };
}

function namesOf(written: z.infer<typeof hints>): readonly string[] {
  return written?.length ? written.map(({ name }) => name) : NONE;
}
