import { randomInt } from "node:crypto";
import type { Tables } from "../../datapath/maps/tables.ts";
import { familyOf, inFamily, isLoopback } from "../../model/address.ts";
import { type Conntrack, CT_FLAGS, type CtEntry, TCP_STATES } from "../../native-conntrack.ts";

/** Nobody can listen on it. */
const CLOSED_PORT = 0;
/** A segment may bring an entry back between its deletion and its replacement. */
const ATTEMPTS = 8;

export function mayHang({ state, reply }: CtEntry): boolean {
  return reply.sport !== CLOSED_PORT && state < TCP_STATES.indexOf("time_wait");
}

/**
 * The node's addresses that can send a reset, the Node's own first. One that ends in zeros, as flannel gives its device,
 * is also a subnet's anycast address, for which the kernel stays silent.
 */
export function addressesForResets({ addresses }: Tables, ofNode: readonly string[]): string[] {
  const held = Array.from(addresses.entries(), ([address]) => address).sort();
  const others = held.filter((address) => !isLoopback(address) && !/^fe80:|::$/.test(address));
  return [...ofNode.filter((address) => held.includes(address)), ...others];
}

/**
 * Points the connection at a closed port of the node, whose kernel answers the client's next segment with a reset. That
 * takes no rule, and needs no agent by then. With no entry at all, the segment for a deleted Service would be routed away.
 */
export function resetAtNextSegment(conntrack: Conntrack, entry: CtEntry, addresses: readonly string[]): void {
  const { original } = entry;
  const src = isLoopback(original.dst) ? original.dst : inFamily(addresses, familyOf(original.dst))[0];
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    conntrack.delete(original);
    // A SYN that is sent again gets another backend, or a refusal.
    if (src === undefined || !(entry.status & CT_FLAGS.seenReply)) return;
    // The client may have the same port in another connection that waits for its reset.
    const dport = attempt === 0 ? original.sport : randomInt(1024, 65536);
    const reply = { protocol: original.protocol, src, sport: CLOSED_PORT, dst: original.src, dport };
    const status = CT_FLAGS.seenReply | CT_FLAGS.assured;
    if (conntrack.create({ ...entry, reply, status, liberal: true })) return;
  }
}
