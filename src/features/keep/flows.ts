/** Finds the flows whose clients are kept. */
import { now, SECOND } from "../../clock.ts";
import { entriesWith } from "../../datapath/conntrack/entries.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import type { Native } from "../../native.ts";
import { type Conntrack, type CtEntry, TCP_STATES } from "../../native-conntrack.ts";
import { each } from "../../time-slices.ts";
import { RESTORED } from "./rules.ts";

/** As in bpf/features/seams.h. */
const FLOW_KEPT = 1;

/** A pin that says that keep's programs are in use. */
export const IN_USE: string = "keep";

/** The entries of the backend's node. */
export function restoredEntries(conntrack: Conntrack): Generator<CtEntry> {
  return entriesWith(conntrack, RESTORED);
}

/** With the programs gone, another client on the same ports would renew such an entry, and be seen as the first. */
export function endRestoredUdp(native: Native): void {
  const conntrack = native.openConntrack();
  try {
    for (const { original } of entriesWith(conntrack, { ...RESTORED, protocol: "udp" }))
      conntrack.delete(original);
  } finally {
    conntrack.close();
  }
}

/** Whether a flow is left that needs the programs: as the backend's node, or as the entry node of UDP. */
export function* hasKeptFlows(
  conntrack: Conntrack,
  { udp_flows, udp_streams }: Tables,
  udpSeconds: number,
): Generator<void, boolean> {
  let found = false;
  yield* each(restoredEntries(conntrack), ({ original, state }) => {
    found ||= original.protocol === "udp" || state < TCP_STATES.indexOf("last_ack");
  });
  const lapsedAt = now() - BigInt(udpSeconds) * SECOND;
  for (const table of found ? [] : [udp_streams, udp_flows])
    yield* each(table.entries(), ([, { features, seen }]) => {
      found ||= (features & FLOW_KEPT) !== 0 && seen > lapsedAt;
    });
  return found;
}
