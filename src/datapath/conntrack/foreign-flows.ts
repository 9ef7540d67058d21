import { familyOf, UNSPECIFIED } from "../../model/address.ts";
import type { Conntrack, CtEntry } from "../../native-conntrack.ts";
import type { StoredFrontend } from "../maps/mirror.ts";
import type { Tables } from "../maps/tables.ts";
import { dnatEntries } from "./entries.ts";
import { isOnNode, servingBackend } from "./owners.ts";
import { takenOver, type UdpPicks } from "./udp-picks.ts";

/** How long one listing of conntrack serves. */
const FRESH_MS = 1000;

/**
 * Takes over the UDP flows that kube-proxy or portmap has opened. Their entries are in no zone, so each would be left
 * behind, with its backend and source port, by the first datagram that we tag.
 */
export class ForeignFlows {
  readonly #conntrack: Conntrack;
  readonly #tables: Tables;
  readonly #picks: UdpPicks;
  /** By the address and port that were dialled. All addresses of the node count as one too. */
  #flows: Map<string, CtEntry[]> | undefined;
  #listedAt = 0;

  constructor(conntrack: Conntrack, tables: Tables, picks: UdpPicks) {
    this.#conntrack = conntrack;
    this.#tables = tables;
    this.#picks = picks;
  }

  /** Comes after the frontend's backends are written, and before the frontend is. */
  takeOver({ addr, port, protocol, service }: StoredFrontend): void {
    if (protocol !== "udp") return;
    for (const { original, reply } of this.#current().get(`${addr} ${port}`) ?? []) {
      const backend = servingBackend(this.#tables, [service], { addr: reply.src, port: reply.sport });
      if (backend) this.#picks.remember(takenOver(original, backend, reply.dst !== original.src));
    }
  }

  /** Once a listing has found none, there is no other proxy, and conntrack is not read again. */
  #current(): ReadonlyMap<string, readonly CtEntry[]> {
    if (this.#flows && (this.#flows.size === 0 || performance.now() - this.#listedAt < FRESH_MS))
      return this.#flows;
    const flows = new Map<string, CtEntry[]>();
    for (const entry of dnatEntries(this.#conntrack, { protocol: "udp" })) {
      const { dst, dport, zone } = entry.original;
      if (zone) continue;
      for (const addr of isOnNode(this.#tables, dst) ? [dst, UNSPECIFIED[familyOf(dst)]] : [dst])
        if (!flows.get(`${addr} ${dport}`)?.push(entry)) flows.set(`${addr} ${dport}`, [entry]);
    }
    this.#flows = flows;
    this.#listedAt = performance.now();
    return flows;
  }
}
