/** The structs of bpf/features/algorithms, as the codecs show them. */
import type { Target, Tuple } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";

export interface LoadKey extends Target {
  pod: number;
}

export interface Share {
  backend: LoadKey;
  loadCreated: bigint;
  since: bigint;
}

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    maglev: [{ service: number; part: number }, { slots: Uint16Array }];
    loads_on: [number, boolean];
    load_counts: [LoadKey, { open: bigint; created: bigint }];
    load_flows: [Tuple, Share];
  }
}

export function openConnections({ load_counts }: Tables, backend: LoadKey): number {
  return Number(load_counts.get(backend)?.open ?? 0);
}
