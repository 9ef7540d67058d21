/** Lets a new backend's share grow from a tenth. With no agent, it stays where it is. */
import type { Feature } from "../../agent/feature.ts";
import { SLOW_START_ANNOTATION, SlowStart } from "./slow-start.ts";

export const slowStart: Feature = {
  annotations: [
    {
      name: SLOW_START_ANNOTATION,
      values: "A duration, up to `24h`",
      effect: "[A new backend's share grows](services.md#start-new-pods-slowly) over that time",
    },
  ],
  start: (context) => [new SlowStart(context)],
};
