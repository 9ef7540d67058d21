import { words } from "../../datapath/maps/codec.ts";
import { rawEntries } from "../../datapath/maps/table.ts";
import type { BpfMap } from "../../native.ts";
import type { Nic } from "./plan.ts";

/** Makes fl_reply_nics hold these NICs and their ports. The layout is in bpf/features/reply-path/maps.h. */
export function writeNics(map: BpfMap, nics: readonly Nic[], toSender: boolean): void {
  const stale = new Map(Array.from(rawEntries(map), ([key, value]) => [key.readUInt32LE(), value]));
  for (const { link, ports } of nics) {
    const value = words(link.index, Number(toSender));
    for (const { index } of [link, ...ports]) {
      if (!stale.get(index)?.equals(value)) map.update(words(index), value);
      stale.delete(index);
    }
  }
  for (const index of stale.keys()) map.delete(words(index));
}
