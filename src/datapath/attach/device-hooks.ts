import { codeOf } from "../../fault.ts";
import type { BpfProgram, Hook, Native, TcFilter } from "../../native.ts";
import type { Pins } from "../state/pins.ts";
import { type Attached, Links } from "./links.ts";

/** The first place on a clsact hook, with a handle that tells our filter from others there. */
const PLACE = { priority: 1, handle: 0xfa1 } as const;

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

  attach(index: number, hook: Hook, program: BpfProgram): Attached {
    if (this.#hasTcx !== false) {
      try {
        const create = (): ReturnType<Native["linkTcx"]> => this.#native.linkTcx(program, index, hook);
        const result = this.#links.ensure(`${hook}-${index}`, program, index, create);
        this.#hasTcx = true;
        return result;
      } catch (error) {
        if (this.#hasTcx || codeOf(error) !== "EINVAL") throw error;
        this.#hasTcx = false;
      }
    }
    return this.#attachFilter(index, hook, program);
  }

  /** The device may be gone. */
  detach(index: number, hook: Hook): void {
    this.#links.remove(`${hook}-${index}`);
    if (!this.#hasTcx && this.#ourFilter(index, hook)) this.#native.deleteFilter(index, hook, PLACE);
  }

  /** Detaches from both hooks, and removes the qdisc if we added it and nobody else uses it. */
  release(index: number): void {
    for (const hook of HOOKS) this.detach(index, hook);
    if (!this.#pins.has("qdiscs", String(index))) return;
    try {
      const unused = HOOKS.every((hook) => this.#native.filters(index, hook).length === 0);
      if (unused && this.#native.ingressQdisc(index) === "clsact") this.#native.deleteClsact(index);
    } catch (error) {
      if (codeOf(error) !== "ENODEV") throw error;
    }
    this.#pins.remove("qdiscs", String(index));
  }

  /** The devices that have a pinned link, also those that no longer exist. */
  linkedDevices(): number[] {
    return this.#links
      .names()
      .flatMap((name) => /^(?:in|e)gress-(\d+)$/.exec(name)?.slice(1).map(Number) ?? []);
  }

  #attachFilter(index: number, hook: Hook, program: BpfProgram): Attached {
    const qdisc = this.#native.ingressQdisc(index);
    // An egress filter would land on ingress, with no error.
    if (qdisc === "ingress")
      throw new Error("it has an ingress qdisc, which excludes clsact. Linux 6.6 lifts this limit");
    if (qdisc === undefined) this.#addQdisc(index);
    const filter = this.#ourFilter(index, hook);
    if (filter?.programId === program.info().id) return "kept";
    this.#native.setFilter(program, index, hook, PLACE);
    return filter ? "swapped" : "attached";
  }

  /** It is recorded as ours first. Otherwise a crash in between would leave a qdisc that cleanup does not remove. */
  #addQdisc(index: number): void {
    this.#pins.note("qdiscs", String(index));
    try {
      this.#native.addClsact(index);
    } catch (error) {
      this.#pins.remove("qdiscs", String(index));
      throw error;
    }
  }

  #ourFilter(index: number, hook: Hook): TcFilter | undefined {
    return this.#native
      .filters(index, hook)
      .find((f) => f.priority === PLACE.priority && f.handle === PLACE.handle && f.name?.startsWith("fl_"));
  }
}
