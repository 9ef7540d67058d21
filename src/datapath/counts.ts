/** Connections and drops are counted where they are decided: in the BPF programs, or in the nftables table's slots. */
import type { Nftables } from "../native-nftables.ts";
import type { Tables } from "./maps/tables.ts";
import { slotConnections, slotDrops } from "./nftables/read.ts";

export function connectionCounter(tables: Tables, nftables: Nftables): (service: number) => number {
  const inSlots = slotConnections(nftables);
  return (service) => Number(tables.connections.get(service) ?? 0) + (inSlots.get(service) ?? 0);
}

export function dropCounter(tables: Tables, nftables: Nftables): (reason: string) => number {
  const inSlots = slotDrops(nftables);
  return (reason) => Number(tables.drops.get(reason) ?? 0) + (inSlots.get(reason) ?? 0);
}
