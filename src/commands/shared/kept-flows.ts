/** What `flows` shows of a client whose address is kept. */
import { servicesAt } from "../../datapath/conntrack/owners.ts";
import { openTables, type Tables } from "../../datapath/maps/tables.ts";
import { IN_USE, restoredEntries } from "../../features/keep/flows.ts";
import { KEEP_OBJECT_PATH } from "../../features/keep/maps.ts";
import { familyOf, UNSPECIFIED } from "../../model/address.ts";
import type { Conntrack, CtEntry, CtTuple } from "../../native-conntrack.ts";
import type { State } from "./state.ts";

/** Undefined unless keep's programs are in use. */
export function keepTables({ native, pins, openMap }: State): Tables | undefined {
  if (!pins.has("", IN_USE) || !pins.has("maps", "fl_notes")) return undefined;
  return openTables(native.openObject(KEEP_OBJECT_PATH), native.possibleCpus(), openMap);
}

/** The flows that this node gives their client back. Once a flow's note is forgotten, its frontend is not known. */
export function* restoredFlows(
  state: State,
  conntrack: Conntrack,
): Generator<{ service: number; dialled: CtTuple; entry: CtEntry }> {
  const tables = keepTables(state);
  for (const entry of tables ? restoredEntries(conntrack) : []) {
    const { original, reply } = entry;
    const dialled = tables?.notes.get(original)?.dialled ?? {
      ...original,
      src: reply.dst,
      sport: reply.dport,
    };
    const { dst, dport: port, protocol } = dialled;
    const nodePort = { addr: UNSPECIFIED[familyOf(dst)], port, protocol, match: "node_port" } as const;
    const service = servicesAt(state.tables, dialled)[0] ?? state.tables.frontends.get(nodePort)?.service;
    yield { service: service ?? 0, dialled, entry };
  }
}
