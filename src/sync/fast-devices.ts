import { HOOKS } from "../datapath/attach/device-hooks.ts";
import type { Datapath } from "../datapath/datapath.ts";
import { makeEqual } from "../datapath/maps/node-maps.ts";
import type { Hook, Link, Native } from "../native.ts";
import type { DevicePlan } from "../plan/devices.ts";
import { planFastDevices } from "../plan/fast-path.ts";

/** Keeps fl_fast_devices. */
export class FastDevices {
  readonly #native: Native;
  readonly #datapath: Datapath;
  /** The hooks of each device at which something must not be skipped. */
  #taken = new Map<number, Hook[]>();
  #devices: readonly DevicePlan[] = [];

  constructor(native: Native, datapath: Datapath) {
    this.#native = native;
    this.#datapath = datapath;
  }

  /** It reads the hooks only of devices that are new, or that `mayHaveChanged`. */
  *sync(devices: readonly DevicePlan[], mayHaveChanged: (index: number) => boolean): Generator<void> {
    const taken = new Map<number, Hook[]>();
    for (const { link } of devices) {
      const known = mayHaveChanged(link.index) ? undefined : this.#taken.get(link.index);
      taken.set(link.index, known ?? HOOKS.filter((hook) => this.#hasWork(link, hook)));
      if (!known) yield;
    }
    [this.#devices, this.#taken] = [devices, taken];
    this.#write();
  }

  /** No event tells of a new TCX link. One that has gone is left to the periodic check. */
  checkLinks(): void {
    const { deviceHooks } = this.#datapath;
    let changed = false;
    for (const [index, hooks] of this.#taken) {
      const added = HOOKS.filter((hook) => !hooks.includes(hook) && deviceHooks.hasOtherLinks(index, hook));
      changed ||= added.length > 0;
      hooks.push(...added);
    }
    if (changed) this.#write();
  }

  #hasWork({ index, name, kind }: Link, hook: Hook): boolean {
    // A veth with no offloads finishes checksums and segments, which a pod with its own network stack may need.
    if (hook === "egress" && kind === "veth" && !this.#native.hasOffloads(name)) return true;
    return this.#datapath.deviceHooks.mayHaveOthers(index, hook);
  }

  #write(): void {
    makeEqual(
      this.#datapath.loaded.tables.fast_devices,
      planFastDevices(this.#devices, (index, hook) => this.#taken.get(index)?.includes(hook) ?? true),
    );
  }
}
