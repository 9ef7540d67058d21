import { uint32 } from "../state/handover.ts";
import { FAST_PROGRAMS, type Loaded } from "../state/load.ts";

/** The device programs hand over to whatever fl_fast_hooks holds, so one write switches a hook of all devices. */
export function switchFastPath(loaded: Loaded, on: boolean): void {
  const holder = loaded.map("fl_fast_hooks");
  for (const [hook, name] of FAST_PROGRAMS.entries()) {
    if (on) holder.update(uint32(hook), uint32(loaded.program(name).descriptor()));
    else holder.delete(uint32(hook));
  }
}
