import { codeOf } from "../../fault.ts";
import type { BpfProgram, Hook, Native, TcFilter } from "../../native.ts";
import type { Pins } from "../state/pins.ts";
import { type Attached, Links } from "./links.ts";

/** The first place on a clsact hook. */
const PRIORITY = 1;
/** A handle tells our filter from others. Ours changes handles to get ahead of a newer filter with no gap. */
const HANDLES = [0xfa1, 0xfa2] as const;

/** Behind our usual place. */
const SECOND_PLACE = { priority: 0xfa3, handle: 0xfa3 } as const;

function isOurs({ priority, handle, name }: TcFilter): boolean {
  return priority === PRIORITY && HANDLES.some((ours) => ours === handle) && name?.startsWith("fl_") === true;
}

export const HOOKS: readonly Hook[] = ["egress", "ingress"];

/** Attaches to devices: by TCX links where the kernel has them, and by clsact filters where not. */
export class DeviceHooks {
  readonly #native: Native;
  readonly #pins: Pins;
  readonly #links: Links;
  #hasTcx: boolean | undefined;

  constructor(native: Native, pins: Pins) {
    this.#native = native;
    this.#pins = pins;
    this.#links = new Links(native, pins);
  }

  /** With `overtake`, it also gets ahead of programs that were attached since. */
  attach(index: number, hook: Hook, program: BpfProgram, overtake: boolean = false): Attached {
    if (this.#hasTcx !== false) {
      try {
        const create = (): ReturnType<Native["linkTcx"]> => this.#native.linkTcx(program, index, hook);
        const name = `${hook}-${index}`;
        // One program cannot be on a hook twice, so this leaves a gap. It was not running before either.
        if (overtake && this.#native.tcxPrograms(index, hook).indexOf(program.info().id) > 0)
          this.#links.remove(name);
        const result = this.#links.ensure(name, program, index, create);
        this.#hasTcx = true;
        return result;
      } catch (error) {
        if (this.#hasTcx || codeOf(error) !== "EINVAL") throw error;
        this.#hasTcx = false;
      }
    }
    return this.#attachFilter(index, hook, program, overtake);
  }

  /** The device may be gone. */
  detach(index: number, hook: Hook): void {
    this.#links.remove(`${hook}-${index}`);
    if (this.#hasTcx) return;
    for (const filter of this.#native.filters(index, hook).filter(isOurs))
      this.#native.deleteFilter(index, hook, filter);
  }

  /** Has a program run at ingress after the one that `attach` has put there, if any. */
  attachSecond(index: number, program: BpfProgram): void {
    if (this.#links.isAttached(`ingress-${index}`))
      this.#links.ensure(`second-${index}`, program, index, () =>
        this.#native.linkTcx(program, index, "ingress", true),
      );
    else if (this.#native.filters(index, "ingress").some(isOurs))
      this.#native.setFilter(program, index, "ingress", SECOND_PLACE);
  }

  detachSecond(index: number): void {
    this.#links.remove(`second-${index}`);
    for (const filter of this.#native.filters(index, "ingress")) {
      if (filter.handle === SECOND_PLACE.handle && filter.name?.startsWith("fl_"))
        this.#native.deleteFilter(index, "ingress", filter);
    }
  }

  detachAll(index: number): void {
    for (const hook of HOOKS) this.detach(index, hook);
    this.detachSecond(index);
  }

  /** Also deletes the qdisc if we added it and nobody else uses it. Meanwhile the device drops what it should send. */
  release(index: number): void {
    this.detachAll(index);
    if (!this.#pins.has("qdiscs", String(index))) return;
    try {
      const unused = HOOKS.every((hook) => this.#native.filters(index, hook).length === 0);
      if (unused && this.#native.ingressQdisc(index) === "clsact") this.#native.deleteClsact(index);
    } catch (error) {
      if (codeOf(error) !== "ENODEV") throw error;
    }
    this.#pins.remove("qdiscs", String(index));
  }

  /** Whether someone else has a BPF program on each of the device's hooks, as a stateful policy needs. */
  isFiltered(index: number): boolean {
    const hasOthers = (hook: Hook): boolean =>
      this.#native.filters(index, hook).some((filter) => filter.kind === "bpf" && !isOurs(filter)) ||
      this.hasOtherLinks(index, hook);
    return HOOKS.every(hasOthers);
  }

  /** Whether someone else has a tc program or filter on the hook. A shared block counts, since its events name no device. */
  mayHaveOthers(index: number, hook: Hook): boolean {
    if (!this.#native.filters(index, hook).every(isOurs) || this.hasOtherLinks(index, hook)) return true;
    try {
      return this.#native.hasSharedBlock(index, hook);
    } catch (error) {
      if (codeOf(error) === "ENODEV") return true;
      throw error;
    }
  }

  /** The devices that have a pinned link, also those that no longer exist. */
  linkedDevices(): number[] {
    return this.#links
      .names()
      .flatMap((name) => /^(?:in|e)gress-(\d+)$/.exec(name)?.slice(1).map(Number) ?? []);
  }

  /** The same for TCX links alone, which are quick to read. */
  hasOtherLinks(index: number, hook: Hook): boolean {
    return this.#linkedPrograms(index, hook) > Number(this.#links.isAttached(`${hook}-${index}`));
  }

  #linkedPrograms(index: number, hook: Hook): number {
    try {
      return this.#hasTcx === false ? 0 : this.#native.tcxPrograms(index, hook).length;
    } catch (error) {
      // The kernel has no TCX, the device has gone, or nothing was ever attached to it.
      if (["EINVAL", "ENODEV", "ENOENT"].includes(codeOf(error) ?? "")) return 0;
      throw error;
    }
  }

  #attachFilter(index: number, hook: Hook, program: BpfProgram, overtake: boolean): Attached {
    const qdisc = this.#native.ingressQdisc(index);
    // An egress filter would land on ingress, with no error.
    if (qdisc === "ingress")
      throw new Error("it has an ingress qdisc, which excludes clsact. Linux 6.6 lifts this limit");
    if (qdisc === undefined) this.#addQdisc(index);
    // The kernel lists filters in the order that it runs them, and puts a new one first in its priority.
    const filters = this.#native.filters(index, hook);
    const ours = filters.filter(isOurs);
    const kept = overtake && ours[0] !== filters[0] ? undefined : ours[0];
    const handle = kept?.handle ?? HANDLES[ours[0]?.handle === HANDLES[0] ? 1 : 0];
    const current = kept?.programId === program.info().id;
    if (!current) this.#native.setFilter(program, index, hook, { priority: PRIORITY, handle });
    for (const filter of ours) if (filter.handle !== handle) this.#native.deleteFilter(index, hook, filter);
    if (current) return "kept";
    return kept ? "swapped" : "attached";
  }

  /** The qdisc is noted as ours first. Otherwise a crash in between would leave a qdisc that cleanup does not remove. */
  #addQdisc(index: number): void {
    this.#pins.note("qdiscs", String(index));
    try {
      this.#native.addClsact(index);
    } catch (error) {
      this.#pins.remove("qdiscs", String(index));
      throw error;
    }
  }
}
