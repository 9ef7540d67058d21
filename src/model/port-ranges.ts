import { NONE, PORT_RANGES_ANNOTATION, type ServiceRecord } from "./records.ts";
import { itemsOf, shown } from "./text.ts";

export interface PortRange {
  readonly first: number;
  readonly last: number;
  /** In capitals. */
  readonly protocol: string;
}

const MAX_RANGES = 100;

/** As in a Service's ports, the protocol is TCP unless it is given. */
function readRange(text: string): PortRange | undefined {
  const [, first = "", last = first, protocol = "TCP"] =
    /^(\d{1,5})(?:-(\d{1,5}))?(?:\/(TCP|UDP|SCTP))?$/.exec(text.toUpperCase()) ?? [];
  const range = { first: Number(first), last: Number(last), protocol };
  return range.first >= 1 && range.first <= range.last && range.last <= 65535 ? range : undefined;
}

/** The ranges of the Service's annotation, or none and why that cannot be read. */
export function portRangesOf({ annotations }: ServiceRecord): {
  ranges: readonly PortRange[];
  fault?: string;
} {
  const written = annotations?.[PORT_RANGES_ANNOTATION];
  if (written === undefined) return { ranges: NONE };
  if (typeof written !== "string")
    return { ranges: NONE, fault: `${shown(written)} is not text with commas between ranges` };
  const items = itemsOf(written);
  if (items.length > MAX_RANGES) return { ranges: NONE, fault: `it has more than ${MAX_RANGES} ranges` };
  const wrong = items.find((item) => !readRange(item));
  if (wrong === undefined) return { ranges: items.flatMap((item) => readRange(item) ?? []) };
  return {
    ranges: NONE,
    fault: `${shown(wrong)} is not a rising range of ports from 1 to 65535, such as 10000-20000/udp`,
  };
}
