import { shown } from "../model/text.ts";
import type { Algorithm } from "../plan/plan.ts";
import type { UserInput } from "./user-input.ts";

/** kube-proxy gives all backends one weight, so a weighted scheduler is the same as its plain form. */
const NEAREST: ReadonlyMap<string, Algorithm> = new Map([
  ...["rr", "wrr"].map((name) => [name, "round-robin"] as const),
  ...["lc", "wlc", "sed", "nq", "lblc", "lblcr", "twos"].map((name) => [name, "least-connections"] as const),
  ...["sh", "mh", "dh"].map((name) => [name, "maglev"] as const),
]);

/** --algorithm wins. Otherwise IPVS mode gets the nearest to its scheduler, and `why` is for the log. */
export function chooseAlgorithm(input: UserInput): {
  algorithm: Algorithm;
  whyAlgorithm: string | undefined;
} {
  const { algorithm, ipvsScheduler, mode } = input.values;
  if (algorithm !== undefined || mode !== "ipvs") {
    if (ipvsScheduler) input.ignore("ipvsScheduler");
    return { algorithm: algorithm ?? "random", whyAlgorithm: undefined };
  }
  // Round-robin is kube-proxy's default.
  const scheduler = ipvsScheduler || "rr";
  const nearest = NEAREST.get(scheduler);
  const why = nearest ? "it is the nearest to" : "none is like";
  return {
    algorithm: nearest ?? "random",
    whyAlgorithm: `The algorithm is ${nearest ?? "random"}, since ${why} the IPVS scheduler ${shown(scheduler)}. Set --algorithm for another.`,
  };
}
