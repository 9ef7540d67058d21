import * as z from "zod";
import { canonical, canonicalCidr, FAMILIES, familyOf } from "./address.ts";
import {
  choiceField,
  distinct,
  hasSkipLabel,
  identity,
  metadataField,
  nameField,
  optionalAddress,
  optionalPortField,
  portField,
  protocolField,
  rangeField,
  requiredAddress,
} from "./fields.ts";
import { BadField, check, fieldAt, type Warn } from "./problem.ts";
import {
  ANNOTATION_PREFIX,
  type Family,
  MAX_ADDRESSES,
  NONE,
  type ServicePort,
  type ServiceRecord,
} from "./records.ts";
import { shown } from "./text.ts";

const DEFAULT_AFFINITY_SECONDS = 10800;

const strings = z.array(z.string()).nullish();
const port = z.object({
  name: nameField(63).nullish(),
  protocol: protocolField,
  port: portField,
  nodePort: optionalPortField,
});
const ingress = z.object({ ip: z.string().nullish(), ipMode: choiceField("VIP", "Proxy") });
const schema = z.compile(
  z.object({
    metadata: metadataField,
    spec: z.object({
      type: choiceField("ClusterIP", "NodePort", "LoadBalancer", "ExternalName"),
      clusterIP: z.string().nullish(),
      clusterIPs: strings,
      ipFamilies: z.array(z.literal(FAMILIES)).nullish(),
      externalIPs: strings,
      loadBalancerSourceRanges: strings,
      ports: z.array(port).min(1, "must be a list of at least one port"),
      internalTrafficPolicy: choiceField("Cluster", "Local"),
      externalTrafficPolicy: choiceField("Cluster", "Local"),
      sessionAffinity: choiceField("None", "ClientIP"),
      sessionAffinityConfig: z
        .object({ clientIP: z.object({ timeoutSeconds: rangeField(1, 86400).nullish() }).nullish() })
        .nullish(),
      healthCheckNodePort: optionalPortField,
    }),
    status: z.object({ loadBalancer: z.object({ ingress: z.array(ingress).nullish() }).nullish() }).nullish(),
  }),
);
type Service = z.infer<typeof schema>;
type Spec = Service["spec"];
type Balancer = Pick<ServiceRecord, "loadBalancerIPs" | "sourceRanges">;

const NO_BALANCER: Balancer = { loadBalancerIPs: NONE, sourceRanges: NONE };

export function serviceRecord(object: unknown, warn: Warn): ServiceRecord | undefined {
  if (hasNoClusterIP(object)) return undefined;
  if (hasSkipLabel(object)) return otherProxyRecord(object);
  const service = check(schema, object);
  const { spec } = service;
  const balanced = spec.type === "LoadBalancer";
  const hasNodePorts = balanced || spec.type === "NodePort";
  const clusterIPs = clusterIPsOf(spec);
  const overlongList = overlongListOf(service);
  const externalIPs = overlongList ? NONE : (spec.externalIPs ?? NONE);
  // The policy means nothing on a Service that cannot be reached from outside.
  const externalLocal = spec.externalTrafficPolicy === "Local" && (hasNodePorts || externalIPs.length > 0);
  const { namespace, name, uid, created } = identity(service.metadata);
  const { loadBalancerIPs, sourceRanges } =
    balanced && !overlongList ? balancerOf(service, warn) : NO_BALANCER;
  return {
    namespace,
    name,
    uid,
    created,
    families: familiesOf(spec, clusterIPs),
    clusterIPs,
    externalIPs: distinct(
      externalIPs.flatMap((ip, i) => optionalAddress(ip, ["spec", "externalIPs", i], warn)),
    ),
    loadBalancerIPs,
    sourceRanges,
    ports: portsOf(spec, hasNodePorts),
    internalLocal: spec.internalTrafficPolicy === "Local",
    externalLocal,
    affinitySeconds: affinityOf(spec),
    healthCheckNodePort: balanced && externalLocal ? (spec.healthCheckNodePort ?? 0) : 0,
    ...annotationsOf(object),
    ...(overlongList && { overlongList }),
  };
}

function annotationsOf(object: unknown): Pick<ServiceRecord, "annotations"> {
  const all = Object.entries(fieldAt(object, "metadata", "annotations") ?? {});
  const ours = all.filter(([name]) => name.startsWith(ANNOTATION_PREFIX));
  return ours.length > 0 ? { annotations: Object.fromEntries(ours) } : {};
}

function overlongListOf({ spec, status }: Service): string | undefined {
  const lists = {
    externalIPs: spec.externalIPs,
    "source ranges": spec.loadBalancerSourceRanges,
    "load balancer IPs": status?.loadBalancer?.ingress,
  };
  return Object.entries(lists).find(([, list]) => (list?.length ?? 0) > MAX_ADDRESSES)?.[0];
}

function hasNoClusterIP(object: unknown): boolean {
  const clusterIP = fieldAt(object, "spec", "clusterIP") || fieldAt(object, "spec", "clusterIPs", 0);
  return clusterIP === "None" || fieldAt(object, "spec", "type") === "ExternalName";
}

/** Such a Service's ClusterIPs are in the Service range, and must be known in order to be left alone. The rest need not be valid. */
function otherProxyRecord(object: unknown): ServiceRecord {
  const written = [fieldAt(object, "spec", "clusterIP"), fieldAt(object, "spec", "clusterIPs")].flat();
  return {
    ...{ namespace: "", name: "", uid: "", created: 0, affinitySeconds: 0, healthCheckNodePort: 0 },
    ...{
      families: NONE,
      externalIPs: NONE,
      ports: NONE,
      internalLocal: false,
      externalLocal: false,
      ...NO_BALANCER,
    },
    clusterIPs: distinct(written.flatMap((ip) => (typeof ip === "string" && canonical(ip)) || [])),
    otherProxy: true,
  };
}

function clusterIPsOf({ clusterIP, clusterIPs }: Spec): readonly string[] {
  if (!clusterIPs?.length) return clusterIP ? [requiredAddress(clusterIP, ["spec", "clusterIP"])] : NONE;
  const addresses = clusterIPs.map((ip, i) => requiredAddress(ip, ["spec", "clusterIPs", i]));
  if (clusterIP && canonical(clusterIP) !== addresses[0]) {
    throw new BadField(["spec", "clusterIP"], "must be the same as the first of spec.clusterIPs");
  }
  if (new Set(addresses.map(familyOf)).size < addresses.length) {
    throw new BadField(["spec", "clusterIPs"], "must hold at most one address of each family");
  }
  return addresses;
}

function familiesOf(spec: Spec, clusterIPs: readonly string[]): readonly Family[] {
  if (clusterIPs.length > 0) return clusterIPs.map(familyOf);
  return spec.ipFamilies?.length ? distinct(spec.ipFamilies) : FAMILIES;
}

function affinityOf(spec: Spec): number {
  if (spec.sessionAffinity !== "ClientIP") return 0;
  return spec.sessionAffinityConfig?.clientIP?.timeoutSeconds ?? DEFAULT_AFFINITY_SECONDS;
}

function portsOf(spec: Spec, hasNodePorts: boolean): ServicePort[] {
  const seen = new Set<string>();
  const claim = (index: number, field: string, value: string): void => {
    if (spec.ports.length === 1) return;
    const key = `${field} ${value}`;
    if (seen.has(key))
      throw new BadField(["spec", "ports", index, field], `an earlier port has ${value} too`);
    seen.add(key);
  };
  return spec.ports.map((written, index) => {
    const name = written.name ?? "";
    const protocol = written.protocol || "TCP";
    const nodePort = hasNodePorts ? (written.nodePort ?? 0) : 0;
    claim(index, "name", name === "" ? "no name" : `the name ${name}`);
    claim(index, "port", `${written.port}/${protocol}`);
    if (nodePort !== 0) claim(index, "nodePort", `${nodePort}/${protocol}`);
    return { name, protocol, port: written.port, nodePort };
  });
}

function balancerOf({ spec, status }: Service, warn: Warn): Balancer {
  const field = ["spec", "loadBalancerSourceRanges"];
  const written = spec.loadBalancerSourceRanges ?? NONE;
  const ranges = written.flatMap((text, i) => {
    const range = canonicalCidr(text);
    if (range === undefined)
      warn({ path: [...field, i], cause: `${shown(text)} is not a CIDR and is ignored` });
    return range ?? [];
  });
  const addresses = (status?.loadBalancer?.ingress ?? NONE).flatMap(({ ip, ipMode }, i) =>
    ip && ipMode !== "Proxy" ? optionalAddress(ip, ["status", "loadBalancer", "ingress", i, "ip"], warn) : [],
  );
  // No range of a family admits everybody, and ignoring a bad range must not come to that.
  const served = addresses.filter((ip) => {
    if (ranges.length === written.length || ranges.some((range) => familyOf(range) === familyOf(ip)))
      return true;
    warn({ path: field, cause: `no valid ${familyOf(ip)} range is left, so ${ip} is not served` });
    return false;
  });
  return { loadBalancerIPs: distinct(served), sourceRanges: distinct(ranges) };
}
