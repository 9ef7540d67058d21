import { HOOKS } from "../../datapath/attach/device-hooks.ts";
import type { Datapath } from "../../datapath/datapath.ts";
import { makeEqual } from "../../datapath/maps/node-maps.ts";
import type { Link, Native } from "../../native.ts";
import type { DevicePlan } from "../../plan/devices.ts";
import { planFastDevices, type Work } from "./plan.ts";

/** Keeps fl_fast_devices. */
export class FastDevices {
  readonly #native: Native;
  readonly #datapath: Datapath;
  /** A device's Link is replaced whenever an event names it, and so its hooks are read again. */
  readonly #work = new WeakMap<Link, Set<Work>>();

  constructor(native: Native, datapath: Datapath) {
    this.#native = native;
    this.#datapath = datapath;
  }

  /** Returns whether the map has changed. */
  *sync(devices: readonly DevicePlan[], always: boolean): Generator<void, boolean> {
    let found = false;
    for (const { link } of devices) {
      const before = this.#work.get(link)?.size;
      found = this.#look(link).size !== before || found;
      yield;
    }
    if (!found && !always) return false;
    const table = this.#datapath.loaded.tables.fast_devices;
    const [writes, byIndex] = [
      table.writes,
      new Map(devices.map(({ link }) => [link.index, this.#work.get(link)])),
    ];
    makeEqual(
      table,
      planFastDevices(devices, (index, work) => byIndex.get(index)?.has(work) ?? true),
    );
    return table.writes !== writes;
  }

  /** No event tells of a new TCX link, so those are looked for each time. One that has gone is left to the periodic check. */
  #look(link: Link): Set<Work> {
    const { deviceHooks } = this.#datapath;
    const known = this.#work.get(link);
    const work = known ?? new Set();
    for (const hook of HOOKS)
      if (deviceHooks[known ? "hasOtherLinks" : "mayHaveOthers"](link.index, hook)) work.add(hook);
    // Such a veth finishes checksums and segments, which a pod with its own network stack may need.
    if (!known && link.kind === "veth" && !this.#native.hasOffloads(link.name)) work.add("offloads");
    this.#work.set(link, work);
    return work;
  }
}
