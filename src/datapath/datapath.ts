import type { Native } from "../native.ts";
import type { Algorithm, ClientAddressMode } from "../plan/plan.ts";
import { DeviceHooks } from "./attach/device-hooks.ts";
import { Links } from "./attach/links.ts";
import { attachSocketHooks, SOCK_OPS, SOCKET_HOOKS } from "./attach/socket-hooks.ts";
import { Lease } from "./lease.ts";
import type { Settings, Timeouts } from "./maps/layout.ts";
import { Version } from "./maps/version.ts";
import type { RuleOptions } from "./nftables/chain.ts";
import { ruleset } from "./nftables/ruleset.ts";
import { NftTable } from "./nftables/table.ts";
import type { Loaded } from "./state/load.ts";
import type { Pins } from "./state/pins.ts";

export interface DatapathOptions extends RuleOptions {
  readonly podSockets: boolean;
  readonly masqueradeAll: boolean;
  readonly clientAddress: ClientAddressMode;
  readonly algorithm: Algorithm;
  readonly failover: boolean;
  readonly timeouts: Timeouts;
  readonly kubeProxyMetrics: { readonly host: string; readonly port: number };
}

export const EARLIER_RUN: string = "an earlier run";

/** The loaded programs and maps of one node, and the parts of them that depend on no Service or device. */
export class Datapath {
  readonly loaded: Loaded;
  readonly deviceHooks: DeviceHooks;
  readonly pins: Pins;
  readonly version: Version;
  readonly table: NftTable;
  readonly lease: Lease;
  readonly #native: Native;
  readonly #cgroup: string;
  readonly #settings: Settings;
  /** Who needs the hook that follows sockets. */
  readonly #socketFollowers = new Set<string>();

  constructor(native: Native, pins: Pins, loaded: Loaded, options: DatapathOptions & { cgroup: string }) {
    this.loaded = loaded;
    this.deviceHooks = new DeviceHooks(native, pins);
    this.pins = pins;
    this.version = new Version(loaded.tables);
    this.#native = native;
    this.#cgroup = options.cgroup;
    this.table = new NftTable(native, pins, ruleset(options));
    this.lease = new Lease(native, loaded.tables, this.table, options.kubeProxyMetrics);
    if (pins.has("links", SOCK_OPS)) this.#socketFollowers.add(EARLIER_RUN);
    this.#settings = {
      nodeNetns: native.netnsCookie(),
      udpStreamSeconds: options.timeouts.udpStream,
      podSockets: options.podSockets,
      masqueradeAll: options.masqueradeAll,
      clientAddress: options.clientAddress,
      algorithm: options.algorithm,
      failover: options.failover,
    };
  }

  /** How many entries this process has set or deleted. */
  get writes(): number {
    const { tables } = this.loaded;
    return Object.values(tables).reduce((sum, table) => sum + table.writes, -tables.version.writes);
  }

  /** Writes the settings and attaches the socket hooks. Returns how many hooks it had to attach. */
  install(): number {
    this.#writeSettings();
    const links = new Links(this.#native, this.pins);
    // Last, so that if it cannot be attached, those that serve traffic are.
    const hooks = this.#socketFollowers.size > 0 ? [...SOCKET_HOOKS, SOCK_OPS] : SOCKET_HOOKS;
    const done = attachSocketHooks(this.#native, links, this.loaded, this.#cgroup, hooks);
    return done.filter((how) => how !== "kept").length;
  }

  /** The kernel runs sock_ops for every TCP connection, so it is attached only while someone asks for it. */
  followSockets(who: string, on: boolean): void {
    const followers = this.#socketFollowers;
    const before = followers.size > 0;
    followers[on ? "add" : "delete"](who);
    if (on && !before) this.install();
    if (before && followers.size === 0) new Links(this.#native, this.pins).remove(SOCK_OPS);
  }

  #writeSettings(): void {
    const { settings } = this.loaded.tables;
    if (!settings.holds(0, this.#settings)) settings.set(0, this.#settings);
  }
}
