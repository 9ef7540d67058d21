import type { Logger } from "pino";
import { type DeviceHooks, HOOKS } from "../datapath/attach/device-hooks.ts";
import { addMissingEntries, writeNodeMaps } from "../datapath/maps/node-maps.ts";
import type { Loaded } from "../datapath/state/load.ts";
import { codeOf, messageOf } from "../fault.ts";
import type { DevicePlan, NodePlan } from "../plan/node.ts";

/** Keeps the node's addresses and devices in the maps, and the programs on the devices. */
export class NodeSync {
  readonly #loaded: Loaded;
  readonly #hooks: DeviceHooks;
  readonly #log: Logger;
  /** Each device that may have our programs. */
  readonly #attached = new Set<number>();
  readonly #failures = new Map<number, string>();

  constructor(loaded: Loaded, hooks: DeviceHooks, log: Logger) {
    this.#loaded = loaded;
    this.#hooks = hooks;
    this.#log = log;
    for (const index of hooks.linkedDevices()) this.#attached.add(index);
    for (const [index] of loaded.tables.devices.entries()) this.#attached.add(index);
  }

  /** Whether a device could not be hooked, and should be tried again. */
  get failing(): boolean {
    return this.#failures.size > 0;
  }

  /**
   * A device's entry is there before its programs are, and until they have gone. It yields between
   * devices, since the kernel takes milliseconds for each hook. Returns how many it had to attach.
   */
  *apply(plan: NodePlan, nodeKnown: boolean): Generator<void, number> {
    const planned = new Set(plan.devices.map((device) => device.link.index));
    for (const index of this.#attached) {
      if (planned.has(index)) continue;
      this.#hooks.release(index);
      this.#attached.delete(index);
      this.#failures.delete(index);
      yield;
    }
    (nodeKnown ? writeNodeMaps : addMissingEntries)(this.#loaded.tables, plan);
    // Each time: a device may have been replaced under the same index, or have lost its qdisc.
    let attached = 0;
    for (const device of plan.devices) {
      attached += this.#attach(device);
      yield;
    }
    return attached;
  }

  /** One device that cannot be hooked must not keep the others from it. */
  #attach(device: DevicePlan): number {
    let attached = 0;
    const { index, name } = device.link;
    this.#attached.add(index);
    try {
      for (const hook of HOOKS) {
        const program = this.#loaded.program(`fl_${hook}${device.ethernet ? "" : "_l3"}`);
        if (!device.hooks.includes(hook)) this.#hooks.detach(index, hook);
        else if (this.#hooks.attach(index, hook, program) !== "kept") attached++;
      }
      this.#failures.delete(index);
      if (attached > 0) this.#log.debug({ device: name, role: device.entry.role }, "attached");
    } catch (error) {
      this.#failed(device.link, error);
    }
    return attached;
  }

  #failed({ index, name }: DevicePlan["link"], error: unknown): void {
    const cause = messageOf(error);
    if (codeOf(error) === "ENODEV" || this.#failures.get(index) === cause) return;
    this.#failures.set(index, cause);
    this.#log.error({ device: name }, `Packets on ${name} are not served: ${cause}.`);
  }
}
