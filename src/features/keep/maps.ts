/** The structs of bpf/features/keep, as the codecs show them. Only fl_keys is there before keep.bpf.o is loaded. */
import { fileURLToPath } from "node:url";
import type { Tuple } from "../../datapath/maps/layout.ts";
import { OBJECT_FOLDER } from "../../native.ts";

export const KEEP_OBJECT_PATH: string = fileURLToPath(new URL("keep.bpf.o", OBJECT_FOLDER));

export interface ClusterKey {
  secret: BigUint64Array;
  id: number;
}

type Ends = Tuple;

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    keys: [number, ClusterKey];
    notes: [
      Ends,
      { dialled: Ends; validUntil: bigint; sequence: number; ruling: "restore" | "waive" | "stale" },
    ];
    keep_counts: [number, bigint];
    moves_on: [number, boolean];
    to_loosen: [Ends, boolean];
  }
}
