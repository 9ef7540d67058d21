import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import type { DeviceNeeds, Programs } from "../../agent/node/devices.ts";
import { now, SECOND } from "../../clock.ts";
import { words } from "../../datapath/maps/codec.ts";
import { messageOf } from "../../fault.ts";
import type { Hook, Link } from "../../native.ts";
import type { DevicePlan } from "../../plan/devices.ts";
import { runInSlices } from "../../time-slices.ts";
import { whyNoTcp } from "./conntrack-settings.ts";
import { FastDevices } from "./devices.ts";
import { CACHE_OBJECT_PATH, type FastPath } from "./maps.ts";
import { CACHE_RULES } from "./rules.ts";
import { XDP_REASONS, XdpHooks } from "./xdp-hooks.ts";

const RENEW_MS = 1000;
/** Flows are learnt for this long after the agent last looked for other programs on the devices. */
const LEASE_NS = 5n * SECOND;
/** In the order of fl_next_hooks. */
const NEXT_HOOKS: readonly Hook[] = ["ingress", "egress"];

/** --fast-path and --xdp. With neither, it only undoes what an earlier run left. */
export class Cache implements FeatureController {
  readonly name: string = "cache";
  readonly errorMeans: string = "The fast path may pause";
  readonly #context: FeatureContext;
  readonly #fastDevices: FastDevices;
  readonly #xdpHooks: XdpHooks;
  /** The names of the programs that this run has put into fl_next_hooks. */
  readonly #next: Partial<Record<Hook, string>> = {};
  #on: boolean;
  #state: FastPath;
  #devices: readonly DevicePlan[] | undefined;
  /** The devices as they were last looked at. */
  #synced: readonly DevicePlan[] | undefined;
  #uplinks: readonly Link[] | undefined;
  #warned: string | undefined;

  constructor(context: FeatureContext) {
    const { native, datapath, options } = context;
    this.#context = context;
    this.#fastDevices = new FastDevices(native, datapath);
    this.#xdpHooks = new XdpHooks(native, datapath.pins, datapath.loaded);
    this.#on = options.fastPath || options.xdp !== "off";
    const stored = datapath.loaded.tables.fast_path.get(0) as FastPath;
    this.#state = { ...stored, xdpOnly: !options.fastPath };
  }

  get pending(): boolean {
    return this.#devices !== this.#synced && !this.#context.datapath.loaded.upgrade.unfinished;
  }

  async adopt(): Promise<void> {
    const { datapath, table, log } = this.#context;
    try {
      if (this.#on) await datapath.loaded.addObject(CACHE_OBJECT_PATH);
      table.table.extend(CACHE_RULES, this.#on);
    } catch (error) {
      this.#on = false;
      log.error(`--fast-path and --xdp are off, and Services are served without them. ${messageOf(error)}`);
    }
    if (!this.#on && this.#state.udp) this.#write({ until: 0n, udp: false, tcp: false });
  }

  planDevices(devices: readonly DevicePlan[]): DeviceNeeds {
    this.#devices = devices;
    this.#context.enqueue(this);
    if (!this.#on) return { egress: [] };
    // A device's index may be a new pod's by now.
    this.#endEntries();
    return { egress: [], wrap: (device, programs) => this.#wrap(device, programs) };
  }

  async reconcile(): Promise<Result> {
    const [devices, changed] = [this.#devices, this.#devices !== this.#synced];
    // Until an upgrade has ended, the old release's programs are on the devices.
    if (!devices || this.#context.datapath.loaded.upgrade.unfinished) return { againInMs: RENEW_MS };
    if (await runInSlices(this.#fastDevices.sync(this.#on ? devices : [], changed))) this.#endEntries();
    if (changed) this.#syncXdp(devices);
    this.#synced = devices;
    if (!this.#on) return {};
    const why = whyNoTcp(this.#context.options.sysctls);
    if (why && why !== this.#warned) this.#context.log.warn(`TCP stays on the stack, since ${why}.`);
    this.#warned = why;
    this.#write({ until: now() + LEASE_NS, udp: true, tcp: !why });
    return { againInMs: RENEW_MS };
  }

  /** The cache's programs call the others for whatever they do not carry. */
  #wrap({ entry: { role } }: DevicePlan, programs: Partial<Programs>): Partial<Programs> {
    const { loaded } = this.#context.datapath;
    if (role === "loopback" || (this.#state.xdpOnly && role === "pod" && !programs.egress)) return programs;
    for (const [index, hook] of NEXT_HOOKS.entries()) {
      const name = programs[hook];
      if (name === undefined || name === this.#next[hook]) continue;
      loaded.map("fl_next_hooks").update(words(index), words(loaded.program(name).descriptor()));
      this.#next[hook] = name;
    }
    return {
      ...(programs.ingress && { ingress: "fl_cache_in" }),
      egress: programs.egress ? "fl_cache_out" : "fl_cache_learn",
    };
  }

  /** tc serves whatever XDP does not, so a device without it is an error only if the operator insists. */
  #syncXdp(devices: readonly DevicePlan[]): void {
    const { options, log } = this.#context;
    const wanted = options.xdp !== "off" && this.#on;
    const uplinks = devices.flatMap(({ link, entry }) =>
      wanted && entry.role === "uplink" && !entry.headerless ? [link] : [],
    );
    if (uplinks.length === this.#uplinks?.length && uplinks.every((link, i) => link === this.#uplinks?.[i]))
      return;
    for (const { link, state } of this.#xdpHooks.apply(uplinks)) {
      const tunnel = link.kind !== "" && link.kind !== "veth" && link.kind !== "bond";
      log[state !== "on" && options.xdp === "on" && !tunnel ? "error" : "info"](
        { device: link.name },
        state === "on" ? `${link.name} has XDP.` : `${link.name} stays on tc: ${XDP_REASONS[state]}.`,
      );
    }
    this.#uplinks = uplinks;
    if (this.#on) this.#endEntries();
  }

  #endEntries(): void {
    this.#write({ generation: (this.#state.generation + 1) >>> 0 });
  }

  /** Past the table's count of writes, which should stand still on an idle node. */
  #write(change: Partial<FastPath>): void {
    const { fast_path } = this.#context.datapath.loaded.tables;
    this.#state = { ...this.#state, ...change };
    fast_path.map.update(...fast_path.encode(0, this.#state));
  }
}
