import * as z from "zod";
import { canonical } from "./address.ts";
import { distinct, metadataField, optionalAddress, requiredCidr } from "./fields.ts";
import { check, fieldAt, type Warn } from "./problem.ts";
import { HAND_BACK_LABEL, NONE, type NodeAddressesRecord, type NodeRecord } from "./records.ts";

const ZONE_LABEL = "topology.kubernetes.io/zone";
const AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler";

const schema = z.object({
  metadata: metadataField.extend({
    labels: z
      .object({ [ZONE_LABEL]: z.string().nullish(), [HAND_BACK_LABEL]: z.unknown().optional() })
      .nullish(),
  }),
  spec: z
    .object({
      podCIDR: z.string().nullish(),
      podCIDRs: z.array(z.string()).nullish(),
      taints: z.array(z.object({ key: z.string() })).nullish(),
    })
    .nullish(),
  status: z
    .object({ addresses: z.array(z.object({ type: z.string(), address: z.string() })).nullish() })
    .nullish(),
});

export function nodeRecord(object: unknown, warn: Warn, nodeName: string): NodeRecord | undefined {
  const name = fieldAt(object, "metadata", "name");
  if (typeof name === "string" && name !== nodeName) return undefined;
  const { metadata, spec, status } = check(schema, object);
  const ofType = (wanted: string): string[] =>
    (status?.addresses ?? NONE).flatMap(({ type, address }, i) =>
      type === wanted ? optionalAddress(address, ["status", "addresses", i, "address"], warn) : [],
    );
  return {
    zone: metadata.labels?.[ZONE_LABEL] ?? "",
    podCIDRs: podCIDRsOf(spec),
    addresses: distinct([...ofType("InternalIP"), ...ofType("ExternalIP")]),
    eligible: !metadata.deletionTimestamp && !spec?.taints?.some(({ key }) => key === AUTOSCALER_TAINT),
    ...(metadata.labels?.[HAND_BACK_LABEL] === "force" && { forcesHandBack: true }),
  };
}

/** Internal addresses come first. It never fails, since an address must be known as a Node's whatever else is wrong with that. */
export function nodeAddressesRecord(object: unknown): NodeAddressesRecord {
  const entries = fieldAt(object, "status", "addresses");
  const isInternal = (entry: unknown): number => Number(fieldAt(entry, "type") === "InternalIP");
  const sorted = Array.isArray(entries) ? entries.toSorted((a, b) => isInternal(b) - isInternal(a)) : [];
  const written = sorted.map((entry) => String(fieldAt(entry, "address")));
  return { addresses: distinct(written.flatMap((text) => canonical(text) ?? [])) };
}

function podCIDRsOf(spec: z.infer<typeof schema>["spec"]): readonly string[] {
  if (spec?.podCIDRs?.length)
    return spec.podCIDRs.map((text, i) => requiredCidr(text, ["spec", "podCIDRs", i]));
  return spec?.podCIDR ? [requiredCidr(spec.podCIDR, ["spec", "podCIDR"])] : NONE;
}
