import type { Native } from "../../native.ts";
import { countEntries } from "./migrate.ts";
import type { Pins } from "./pins.ts";

/** The maps of bpf/legacy/flow/maps.h. They refer to each other, so all are kept or all are replaced. */
export const FLOW_MAPS: ReadonlySet<string> = new Set([
  "fl_flows",
  "fl_flow_ports",
  "fl_flow_table",
  "fl_flow_ids",
  "fl_free_ids",
  "fl_finished",
  "fl_unanswered",
  "fl_handshakes",
  "fl_picked_up",
  "fl_ports_full",
  "fl_sweeper",
  "fl_handover",
  // Its programs use the table.
  "fl_fast_hooks",
  "fl_old_programs",
  "fl_old_flows",
  "fl_old_flows_v1",
]);

export interface FlowTablePlan {
  readonly maxFlows: number;
  /** Whether the pinned maps go on being used. If not, their flows are handed over. */
  readonly keep: boolean;
  readonly warnings: readonly string[];
}

function handoverIsUnfinished(native: Native, pins: Pins): boolean {
  const handover = native.openMap(pins.path("maps", "fl_handover"));
  const phase = handover.lookup(Buffer.alloc(4))?.[0];
  handover.close();
  return phase !== 0;
}

/** The table gets the size that is asked for, unless that would lose flows. */
export function planFlowTable(native: Native, pins: Pins, wanted: number): FlowTablePlan {
  if (!pins.has("maps", "fl_flows")) return { maxFlows: wanted, keep: false, warnings: [] };
  const whole = [...FLOW_MAPS].every((name) => pins.has("maps", name));
  const flows = native.openMap(pins.path("maps", "fl_flows"));
  const { maxEntries } = flows.info();
  const had = maxEntries / 2;
  const tooMany = had > wanted && countEntries(flows) > 2 * wanted;
  flows.close();

  const keepsSize = (why: string): FlowTablePlan => ({
    maxFlows: had,
    keep: whole,
    warnings: [`The map fl_flows keeps its size of ${maxEntries}: ${why}`],
  });
  if (had === wanted) return { maxFlows: wanted, keep: whole, warnings: [] };
  if (tooMany) return keepsSize(`it holds more than ${2 * wanted} entries. Raise --max-flows.`);
  if (whole && handoverIsUnfinished(native, pins))
    return keepsSize("the last agent had not finished moving flows into it. Restart the agent once more.");
  return { maxFlows: wanted, keep: false, warnings: [] };
}
