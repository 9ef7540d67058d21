/** Resets the TCP connections of a backend that has long stopped serving, where their clients would hang. */
import type { Feature } from "../../agent/feature.ts";
import { readDuration } from "../../plan/annotations.ts";
import { readPortRanges } from "../../plan/port-ranges.ts";
import { Drain } from "./drain.ts";

export const drain: Feature = {
  annotations: [
    {
      name: "fairlead/drain-timeout",
      values: "A duration, up to `24h`",
      effect:
        "[Resets connections](services.md#reset-in-place-of-a-hang) whose backend has not served for that long",
      read(text, service) {
        const ms = readDuration(text);
        if (typeof ms === "string") return ms;
        if (![...service.ports, ...readPortRanges(service).ports].some(({ protocol }) => protocol === "TCP"))
          return "only TCP is reset, and the Service has no TCP port. UDP flows move by themselves";
        return (port) =>
          port.name.protocol === "tcp" ? { ...port, drainMs: Math.max(1, Math.ceil(ms)) } : port;
      },
    },
  ],
  start: (context) => [new Drain(context)],
};
