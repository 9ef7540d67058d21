import { isOnNode } from "../../datapath/conntrack/owners.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { familyOf, isLoopback } from "../../model/address.ts";
import { type Conntrack, CT_FLAGS, type CtEntry, TCP_STATES } from "../../native-conntrack.ts";

/** Nobody can listen on it. */
const CLOSED_PORT = 0;
/** A segment may bring an entry back between its deletion and its replacement. */
const ATTEMPTS = 3;

export function mayHang({ state, reply }: CtEntry): boolean {
  return reply.sport !== CLOSED_PORT && state < TCP_STATES.indexOf("time_wait");
}

/** Any that a client's packets can be delivered to. */
function nodeAddressLike(tables: Tables, dialled: string): string | undefined {
  if (isOnNode(tables, dialled)) return dialled;
  return Array.from(tables.addresses.entries(), ([address]) => address).find(
    (address) =>
      familyOf(address) === familyOf(dialled) && !isLoopback(address) && !address.startsWith("fe80:"),
  );
}

/**
 * Points the connection at a closed port of the node, whose kernel answers the client's next segment with a reset. That
 * takes no rule, and needs no agent by then. With no entry at all, the segment for a deleted Service would be routed away.
 */
export function resetAtNextSegment(conntrack: Conntrack, tables: Tables, entry: CtEntry): void {
  const { original } = entry;
  // A SYN that is sent again gets another backend, or a refusal.
  const src = entry.status & CT_FLAGS.seenReply ? nodeAddressLike(tables, original.dst) : undefined;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    conntrack.delete(original);
    if (src === undefined) return;
    const reply = {
      protocol: original.protocol,
      src,
      sport: CLOSED_PORT,
      dst: original.src,
      dport: original.sport,
    };
    const status = CT_FLAGS.seenReply | CT_FLAGS.assured;
    if (conntrack.create({ ...entry, reply, status, liberal: true })) return;
  }
}
