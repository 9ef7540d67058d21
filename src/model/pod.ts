import * as z from "zod";
import { canonical } from "./address.ts";
import {
  distinct,
  identity,
  metadataField,
  optionalPortField,
  portField,
  protocolField,
  requiredAddress,
} from "./fields.ts";
import { check, type FieldPath, fieldAt, type Warn } from "./problem.ts";
import { type HostPort, NONE, type PodRecord } from "./records.ts";
import { shown } from "./text.ts";

const port = z.object({
  containerPort: portField,
  hostPort: optionalPortField,
  hostIP: z.string().nullish(),
  protocol: protocolField,
});
const container = z.object({ restartPolicy: z.string().nullish(), ports: z.array(port).nullish() });
const schema = z.object({
  metadata: metadataField,
  spec: z.object({
    nodeName: z.string().nullish(),
    hostNetwork: z.boolean().nullish(),
    containers: z.array(container),
    initContainers: z.array(container).nullish(),
  }),
  status: z
    .object({ podIP: z.string().nullish(), podIPs: z.array(z.object({ ip: z.string() })).nullish() })
    .nullish(),
});

export function podRecord(object: unknown, warn: Warn, nodeName: string): PodRecord | undefined {
  if (isLeftAlone(object, nodeName)) return undefined;
  const { metadata, spec, status } = check(schema, object);
  const hostPorts = [
    ...spec.containers.flatMap((each, i) => hostPortsOf(each, ["spec", "containers", i], warn)),
    // Only a restartable init container runs beside the others.
    ...(spec.initContainers ?? NONE).flatMap((each, i) =>
      each.restartPolicy === "Always" ? hostPortsOf(each, ["spec", "initContainers", i], warn) : [],
    ),
  ];
  if (hostPorts.length === 0) return undefined;
  return {
    ...identity(metadata),
    addresses: addressesOf(status),
    hostPorts,
    deleting: Boolean(metadata.deletionTimestamp),
  };
}

function isLeftAlone(object: unknown, nodeName: string): boolean {
  const node = fieldAt(object, "spec", "nodeName");
  const phase = fieldAt(object, "status", "phase");
  // A manifest need not say where its pod runs. The API server sends only this node's pods.
  const elsewhere = typeof node === "string" && node !== "" && node !== nodeName;
  return (
    elsewhere ||
    phase === "Succeeded" ||
    phase === "Failed" ||
    fieldAt(object, "spec", "hostNetwork") === true
  );
}

function addressesOf(status: z.infer<typeof schema>["status"]): readonly string[] {
  if (status?.podIPs?.length) {
    return distinct(status.podIPs.map(({ ip }, i) => requiredAddress(ip, ["status", "podIPs", i, "ip"])));
  }
  return status?.podIP ? [requiredAddress(status.podIP, ["status", "podIP"])] : NONE;
}

function hostPortsOf({ ports }: z.infer<typeof container>, path: FieldPath, warn: Warn): HostPort[] {
  return (ports ?? NONE).flatMap(({ containerPort, hostPort, hostIP: written, protocol }, i) => {
    if (!hostPort) return [];
    const hostIP = written ? canonical(written) : "";
    if (hostIP !== undefined) return { hostIP, hostPort, containerPort, protocol: protocol || "TCP" };
    // The API server lets any hostIP through. Ignoring only that would open the port on every address.
    const cause = `${shown(written)} is not an IP address, so hostPort ${hostPort} is not served`;
    warn({ path: [...path, "ports", i, "hostIP"], cause });
    return [];
  });
}
