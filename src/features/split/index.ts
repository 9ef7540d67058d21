/** Sends a Service's new connections to the endpoints of other Services, in given shares. */
import type { Feature } from "../../agent/feature.ts";
import { SPLIT_ANNOTATION } from "./annotation.ts";
import { Splits } from "./splits.ts";

export const split: Feature = {
  annotations: [
    {
      name: SPLIT_ANNOTATION,
      values: "`SERVICE=WEIGHT`, up to 16",
      effect: "[Splits new connections](services.md#split-traffic) among those Services' endpoints",
    },
  ],
  start: (context) => [new Splits(context)],
};
