import type { Pins } from "../state/pins.ts";

/** What a DROP policy in iptables must let through. */
export interface Openings {
  /** The bit of --iptables-masquerade-bit, as a mask. */
  readonly mark: number;
  readonly healthCheckPorts: readonly number[];
}

const PREFIX = "accept-";

/** The ports of the last `noteOpenings`, also of an earlier run. */
export function notedPorts(pins: Pins): number[] {
  return pins.list("").flatMap((name) => /^accept-port-(\d+)$/.exec(name)?.slice(1).map(Number) ?? []);
}

/** Notes them beside the pins, where legacy.sh reads them. Undefined tells it to remove its rules. */
export function noteOpenings(pins: Pins, openings: Openings | undefined): void {
  const wanted = new Set(
    openings && [
      `${PREFIX}mark-${openings.mark}`,
      ...openings.healthCheckPorts.map((port) => `${PREFIX}port-${port}`),
    ],
  );
  const present = new Set(pins.list("").filter((name) => name.startsWith(PREFIX)));
  for (const name of wanted) if (!present.has(name)) pins.note("", name);
  for (const name of present) if (!wanted.has(name)) pins.remove("", name);
}
