import * as z from "zod";
import { metadataField, requiredCidr } from "./fields.ts";
import { check } from "./problem.ts";
import type { ServiceCidrRecord } from "./records.ts";

const schema = z.object({
  metadata: metadataField,
  spec: z.object({ cidrs: z.array(z.string()).max(2, "must be a list of one CIDR, or one of each family") }),
});

export function serviceCidrRecord(object: unknown): ServiceCidrRecord {
  return {
    cidrs: check(schema, object).spec.cidrs.map((text, i) => requiredCidr(text, ["spec", "cidrs", i])),
  };
}
