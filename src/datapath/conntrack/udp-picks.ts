/**
 * Each datagram of a UDP flow needs its backend's tag. tc remembers the tag in fl_udp_flows or fl_udp_streams, and the
 * slots remember it in the table. A flow that is in neither gets a new pick, and so may move.
 */
import { now, SECOND } from "../../clock.ts";
import { codeOf } from "../../fault.ts";
import { familyOf } from "../../model/address.ts";
import type { CtTuple } from "../../native-conntrack.ts";
import { each } from "../../time-slices.ts";
import type { BackendKey } from "../maps/layout.ts";
import type { Tables } from "../maps/tables.ts";
import { ADDRESS, bytesOf, type Value } from "../nftables/fields.ts";
import { readParts } from "../nftables/read.ts";
import type { ServiceSets } from "../nftables/service-sets.ts";
import type { Element } from "../nftables/set.ts";
import { SETS, TABLE } from "../nftables/sets.ts";
import type { NftTable } from "../nftables/table.ts";
import { bits, TAG } from "../nftables/tag.ts";
import { commandsFor, type Op } from "../nftables/transaction.ts";
import { isOnNode, type StoredBackend, servicesAt } from "./owners.ts";

export interface UdpPick {
  readonly dialled: CtTuple;
  readonly backend: BackendKey;
  readonly tag: number;
  /** See bpf/features/seams.h. */
  readonly features?: number;
}

/** A flow that another packet path has opened is in no zone of ours, so its tag asks for none. */
export function takenOver(dialled: CtTuple, { key, entry }: StoredBackend, masquerade: boolean): UdpPick {
  return { dialled, backend: key, tag: bits(TAG.prefix, entry.id ?? 0, masquerade && TAG.masquerade) };
}

/** The table's key has only the last four bytes of an IPv6 frontend. */
function shortened(addr: string): Value {
  return familyOf(addr) === "IPv4" ? addr : bytesOf(ADDRESS.IPv6, addr).readUInt32BE(12);
}

/** The table gives a zone to what the slots have picked, and tc has to ask for one. */
function asTcWrites(tag: number): number {
  return tag & TAG.fromSlots ? bits(tag & ~TAG.fromSlots, TAG.zone) : tag;
}

export function elementOf({ dialled: { src, dst, sport, dport }, tag }: UdpPick): Element {
  return [SETS.udpFlows[familyOf(src)], sport, dport, shortened(dst), src, tag];
}

export class UdpPicks {
  readonly #table: NftTable;
  readonly #tables: Tables;
  readonly #services: ServiceSets;
  readonly #streamNs: bigint;
  /** A write that fails takes the kernel milliseconds, so one is enough. */
  #slotsAreFull = false;

  constructor(table: NftTable, tables: Tables, services: ServiceSets, streamSeconds: number) {
    this.#table = table;
    this.#tables = tables;
    this.#services = services;
    this.#streamNs = BigInt(streamSeconds) * SECOND;
  }

  /** A flow that has a pick already keeps it. */
  remember(pick: UdpPick): void {
    if (isOnNode(this.#tables, pick.dialled.src)) this.#tellSlots(pick);
    else this.#tellTc(pick);
  }

  /** For a flow of the node's, which the slots may have taken for a new one. */
  overrule(pick: UdpPick): void {
    if (!this.#tellSlots(pick)) this.#tellSlots(pick, ["delete elements", "add elements"]);
  }

  #tellSlots(pick: UdpPick, ops: readonly Op[] = ["add elements"]): boolean {
    if (this.#slotsAreFull) return false;
    try {
      this.#table.nftables.commit(
        TABLE,
        ops.flatMap((op) => commandsFor(op, [elementOf(pick)])),
      );
      return true;
    } catch (error) {
      // Otherwise the set has the flow, or the table has gone and will be put back.
      this.#slotsAreFull = codeOf(error) === "ENFILE";
      return false;
    }
  }

  /** Tells tc what the slots have picked, for a device that gets its hook. */
  *copyFromSlots(): Generator<void> {
    // Both take long to make on a large cluster, and are mostly not needed.
    let backends: ReadonlyMap<number, BackendKey> | undefined;
    let frontends: ReadonlyMap<Value, ReadonlySet<string>> | undefined;
    const copy = ([sport, dport, end = "", client, slotTag]: Value[]): void => {
      const [src, id] = [String(client), Number(slotTag) & TAG.id];
      if (isOnNode(this.#tables, src)) return;
      backends ??= this.#services.udpBackends();
      if (typeof end === "number") frontends ??= this.#ipv6Frontends();
      const backend = backends.get(id);
      for (const dst of typeof end === "string" ? [end] : (frontends?.get(end) ?? [])) {
        const dialled = { protocol: "udp", src, dst, sport: Number(sport), dport: Number(dport) } as const;
        if (backend && servicesAt(this.#tables, dialled).includes(backend.service))
          this.#tellTc({ dialled, backend, tag: asTcWrites(Number(slotTag)) });
      }
    };
    for (const set of Object.values(SETS.udpFlows))
      for (const { records } of readParts(this.#table.nftables, set)) yield* each(set.read(records), copy);
  }

  /** The addresses that may be UDP frontends, by their shortened form. */
  #ipv6Frontends(): Map<Value, Set<string>> {
    const { addresses, port_ranges } = this.#tables;
    const byEnd = new Map<Value, Set<string>>();
    const add = (addr: string): unknown =>
      familyOf(addr) === "IPv6" && byEnd.set(shortened(addr), new Set(byEnd.get(shortened(addr))).add(addr));
    for (const { addr, protocol } of this.#services.frontends) if (protocol === "udp") add(addr);
    for (const [{ addr }] of port_ranges.entries()) add(addr);
    for (const [addr] of addresses.entries()) add(addr);
    return byEnd;
  }

  /** A flow with no zone counts as a stream at once: were it evicted, no hash would lead back to its entry. */
  #tellTc({ dialled, backend, tag, features = 0 }: UdpPick): void {
    const { udp_flows, udp_streams } = this.#tables;
    const seen = now();
    const known = udp_streams.get(dialled) ?? udp_flows.get(dialled);
    if (known && seen - known.seen < this.#streamNs) return;
    const [map, started] = tag & TAG.zone ? [udp_flows, seen] : [udp_streams, 0n];
    if (known) udp_streams.delete(dialled);
    map.set(dialled, { backend, tag, features, started, seen, checked: 0n });
  }
}
