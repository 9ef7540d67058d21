/** Runs the programs of bpf/features/traffic/sweep.h over their maps. */
import { runProgram } from "../../datapath/maps/query.ts";
import { batches } from "../../datapath/maps/table.ts";
import type { Loaded } from "../../datapath/state/load.ts";

const KEYS_PER_RUN = 64;

/** The counts come last, since the others may add to those of a backend that has gone. */
const SWEEPS = { fl_conns: "fl_sweep_conns", fl_followed: "fl_sweep_flows", fl_traffic: "fl_sweep_counts" };

export const GROWING_MAPS: readonly string[] = [...Object.keys(SWEEPS), "fl_syns"];

export function* sweep(loaded: Loaded): Generator<void> {
  const { sweep_number } = loaded.tables;
  // Past the table's count of writes, which should stand still on an idle node.
  sweep_number.map.update(...sweep_number.encode(0, ((sweep_number.get(0) ?? 0) + 1) % 256));
  for (const [map, program] of Object.entries(SWEEPS)) {
    for (const { count, keys } of batches(loaded.map(map))) {
      const step = (KEYS_PER_RUN * keys.length) / count;
      for (let at = 0; at < keys.length; at += step) {
        runProgram(loaded.program(program), keys.subarray(at, at + step));
        yield;
      }
    }
  }
}
