import type { Finding } from "../../src/model/finding.ts";
import { cli } from "./cli.ts";
import type { Node } from "./network/node.ts";

/** What one check of `fairlead doctor` finds wrong. */
export async function findingsOf(node: Node, check: string): Promise<Finding[]> {
  const { stdout } = await cli(node, "doctor", "-o", "json").ended;
  const checks: (Finding & { check: string })[] = JSON.parse(stdout).checks;
  return checks.filter((one) => one.check === check && one.result !== "ok");
}
