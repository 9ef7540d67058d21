import type { Logger } from "pino";
import { HOOKS } from "../../datapath/attach/device-hooks.ts";
import type { UdpPicks } from "../../datapath/conntrack/udp-picks.ts";
import type { Datapath } from "../../datapath/datapath.ts";
import { sameFields } from "../../datapath/maps/stored-port.ts";
import { codeOf, messageOf } from "../../fault.ts";
import type { Hook } from "../../native.ts";
import { type DevicePlan, hasIngressHook } from "../../plan/devices.ts";

export type Programs = Readonly<Record<Hook, string>>;

/** What a feature asks of the hooks. */
export interface DeviceNeeds {
  /** The indexes of the devices that are to have the egress program. */
  readonly egress: readonly number[];
  /** In place of the usual ones, on every device. */
  readonly programs?: Programs;
  /** Has the last word on a device's programs, and so can run ahead of them. */
  readonly wrap?: (device: DevicePlan, programs: Partial<Programs>) => Partial<Programs>;
}

const USUAL_PROGRAMS: Programs = { ingress: "fl_ingress", egress: "fl_egress" };

/** Keeps each device's entry in fl_devices, and the programs on its hooks. */
export class DeviceSync {
  readonly #datapath: Datapath;
  readonly #log: Logger;
  readonly #picks: UdpPicks;
  /** Each device that may have an entry or our programs. */
  readonly #known: Set<number>;
  /** The plan of each device whose entry and hooks are in place. */
  readonly #applied = new Map<number, DevicePlan>();
  readonly #failures = new Map<number, string>();
  #programs: Programs = USUAL_PROGRAMS;
  #withEgress: ReadonlySet<number> = new Set();
  #wrap: DeviceNeeds["wrap"];

  constructor(datapath: Datapath, log: Logger, picks: UdpPicks) {
    this.#picks = picks;
    this.#datapath = datapath;
    this.#log = log;
    this.#known = new Set([...datapath.deviceHooks.linkedDevices(), ...this.#entries()]);
  }

  /** Whether a device could not be hooked, and should be tried again. */
  get failing(): boolean {
    return this.#failures.size > 0;
  }

  /** Has the next `apply` check the device's hooks, though its plan is the same: it may have been replaced. */
  forget(index: number): void {
    this.#applied.delete(index);
  }

  /** Whether the device is served as a pod's. */
  leadsToPod(index: number): boolean {
    return this.#applied.get(index)?.entry.role === "pod";
  }

  /** Takes what all features need, for the next `apply`. */
  setNeeds(needs: readonly DeviceNeeds[]): void {
    const programs = needs.find((each) => each.programs)?.programs ?? USUAL_PROGRAMS;
    const withEgress = new Set(needs.flatMap(({ egress }) => egress));
    for (const index of this.#known)
      if (programs !== this.#programs || withEgress.has(index) !== this.#withEgress.has(index))
        this.forget(index);
    [this.#programs, this.#withEgress] = [programs, withEgress];
    this.#wrap = needs.find(({ wrap }) => wrap)?.wrap;
  }

  /** Takes the hooks, and then the entry, from every device but these. */
  *releaseAllBut(devices: readonly DevicePlan[]): Generator<void> {
    const planned = new Set(devices.map(({ link }) => link.index));
    for (const index of this.#known) if (!planned.has(index)) yield this.#release(index);
  }

  /**
   * Visits only the devices whose plans have changed, and yields after each, since a hook takes the kernel
   * milliseconds. All entries are written before any hook. With `keepEntries`, they keep what depends on the Node.
   */
  *apply(devices: readonly DevicePlan[], keepEntries: boolean): Generator<void> {
    const changed = devices.filter(({ link, entry, hasPolicy }) => {
      const applied = this.#applied.get(link.index);
      return applied?.hasPolicy !== hasPolicy || !sameFields(applied.entry, entry);
    });
    for (const device of changed) {
      this.forget(device.link.index);
      this.#known.add(device.link.index);
      this.#writeEntry(device, keepEntries);
    }
    if (changed.length === 0) return;
    yield* this.#picks.copyFromSlots();
    for (const device of changed) {
      if (this.#attach(device) !== undefined) this.#applied.set(device.link.index, device);
      yield;
    }
    // For the flows that began meanwhile.
    yield* this.#picks.copyFromSlots();
  }

  /** Puts right what others have changed. `apply` may run between its steps. */
  *audit(keepEntries: boolean): Generator<void, { entries: number; hooks: number }> {
    const repaired = { entries: 0, hooks: 0 };
    for (const index of this.#entries()) {
      if (this.#known.has(index)) continue;
      this.#datapath.loaded.tables.devices.delete(index);
      repaired.entries++;
    }
    for (const device of this.#applied.values()) {
      repaired.entries += Number(this.#writeEntry(device, keepEntries));
      const attached = this.#attach(device);
      if (attached === undefined) this.forget(device.link.index);
      repaired.hooks += attached ?? 0;
      yield;
    }
    return repaired;
  }

  #entries(): number[] {
    return Array.from(this.#datapath.loaded.tables.devices.entries(), ([index]) => index);
  }

  #release(index: number): void {
    this.forget(index);
    this.#datapath.deviceHooks.release(index);
    this.#datapath.loaded.tables.devices.delete(index);
    this.#known.delete(index);
    this.#failures.delete(index);
  }

  /** Returns whether it had to write. */
  #writeEntry({ link, entry }: DevicePlan, keepEntries: boolean): boolean {
    const table = this.#datapath.loaded.tables.devices;
    const stored = table.get(link.index);
    const { role, clientsArePods } = { ...entry, ...(keepEntries && stored) };
    const wanted = { ...entry, role, clientsArePods };
    if (table.holds(link.index, wanted)) return false;
    table.set(link.index, wanted);
    return true;
  }

  #programsOf(device: DevicePlan): Partial<Programs> {
    const programs = {
      ...(hasIngressHook(device) && { ingress: this.#programs.ingress }),
      ...(this.#withEgress.has(device.link.index) && { egress: this.#programs.egress }),
    };
    return this.#wrap?.(device, programs) ?? programs;
  }

  /** Returns how many hooks it had to attach, or undefined if it failed. That must not stop the other devices. */
  #attach(device: DevicePlan): number | undefined {
    const { loaded, deviceHooks } = this.#datapath;
    const { index, name } = device.link;
    let attached = 0;
    try {
      const programs = this.#programsOf(device);
      for (const hook of HOOKS) {
        const program = programs[hook];
        if (program === undefined) deviceHooks.detach(index, hook);
        else if (deviceHooks.attach(index, hook, loaded.program(program), device.hasPolicy) !== "kept")
          attached++;
      }
    } catch (error) {
      this.#failed(device.link, error);
      return undefined;
    }
    this.#failures.delete(index);
    if (attached > 0) this.#log.debug({ device: name, role: device.entry.role }, "attached");
    return attached;
  }

  #failed({ index, name }: DevicePlan["link"], error: unknown): void {
    const cause = messageOf(error);
    if (codeOf(error) === "ENODEV" || this.#failures.get(index) === cause) return;
    this.#failures.set(index, cause);
    this.#log.error({ device: name }, `Cannot attach to ${name}: ${cause}.`);
  }
}
