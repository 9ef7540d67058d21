import type { BpfMap, BpfProgram, Native } from "../../native.ts";
import { runProgram } from "../maps/query.ts";
import { rawEntries } from "../maps/table.ts";
import type { Tables } from "../maps/tables.ts";
import type { Pins } from "./pins.ts";

/** In the order of fl_old_programs. */
const DEVICE_PROGRAMS: readonly string[] = ["fl_ingress", "fl_egress", "fl_ingress_l3", "fl_egress_l3"];

export interface HandoverParts {
  readonly native: Native;
  readonly pins: Pins;
  readonly phase: Tables["handover"];
  readonly map: (name: string) => BpfMap;
  readonly program: (name: string) => BpfProgram;
}

export function uint32(value: number): Buffer {
  return Buffer.from(Uint32Array.of(value).buffer);
}

/** The agent's part in bpf/legacy/flow/handover.h. All its state is in the maps, so the next agent can go on with it. */
export class Handover {
  readonly #parts: HandoverParts;

  constructor(parts: HandoverParts) {
    this.#parts = parts;
  }

  /** Gives the new maps the flow table and the programs that are still pinned. */
  begin(layout: number): void {
    const { native, pins, phase } = this.#parts;
    const flows = native.openMap(pins.path("maps", "fl_flows"));
    this.#hold(layout === 1 ? "fl_old_flows_v1" : "fl_old_flows", 0, flows);
    for (const [index, name] of DEVICE_PROGRAMS.entries()) {
      if (pins.has("programs", name))
        this.#hold("fl_old_programs", index, native.openProgram(pins.path("programs", name)));
    }
    phase.set(0, "attaching");
  }

  /**
   * Switches to the new programs and imports the flows. Call it after trying to attach every hook. It goes ahead
   * if one failed, since the old programs see no more changes. Returns how many flows it imported.
   */
  *finish(): Generator<void, number> {
    const { phase, map } = this.#parts;
    if (phase.get(0) === "none") return 0;
    phase.set(0, "importing");
    for (const index of DEVICE_PROGRAMS.keys()) map("fl_old_programs").delete(uint32(index));
    const imported = yield* this.#importAll();
    for (const holder of ["fl_old_flows", "fl_old_flows_v1"]) map(holder).delete(uint32(0));
    phase.set(0, "none");
    return imported;
  }

  #hold(holder: string, index: number, handle: BpfMap | BpfProgram): void {
    try {
      this.#parts.map(holder).update(uint32(index), uint32(handle.descriptor()));
    } finally {
      handle.close();
    }
  }

  /** The keys are the same in every layout, and the program ignores one that the old table lacks. */
  *#importAll(): Generator<void, number> {
    const { native, pins, program } = this.#parts;
    let imported = 0;
    for (const folder of pins.retired().filter((each) => pins.has(each, "fl_flows"))) {
      const old = native.openMap(pins.path(folder, "fl_flows"));
      try {
        for (const [key] of rawEntries(old)) {
          imported += runProgram(program("fl_import_flow"), key).result;
          yield;
        }
      } finally {
        old.close();
      }
    }
    return imported;
  }
}
