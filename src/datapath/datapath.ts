import { randomBytes } from "node:crypto";
import type { Native } from "../native.ts";
import type { Algorithm, ClientAddressMode } from "../plan/plan.ts";
import { DeviceHooks } from "./attach/device-hooks.ts";
import { Links } from "./attach/links.ts";
import { attachSocketHooks, SOCK_OPS, SOCKET_HOOKS } from "./attach/socket-hooks.ts";
import type { ReplyPath, Settings, Timeouts } from "./maps/layout.ts";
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
  readonly replyPath: ReplyPath | "auto";
  readonly algorithm: Algorithm;
  readonly failover: boolean;
  readonly timeouts: Timeouts;
}

export const EARLIER_RUN: string = "an earlier run";

/** The legacy path prefers these, and takes others once they are used up. */
const LEGACY_NAT_PORTS = [12000, 29999] as const;

/** The loaded programs and maps of one node, and the parts of them that depend on no Service or device. */
export class Datapath {
  readonly loaded: Loaded;
  readonly deviceHooks: DeviceHooks;
  readonly pins: Pins;
  readonly version: Version;
  /** The legacy path has none. */
  readonly table: NftTable | undefined;
  readonly #native: Native;
  readonly #cgroup: string;
  readonly #timeouts: Timeouts;
  #settings: Settings;
  /** Who needs the hook that follows sockets. */
  readonly #socketFollowers = new Set<string>();

  constructor(native: Native, pins: Pins, loaded: Loaded, options: DatapathOptions & { cgroup: string }) {
    this.loaded = loaded;
    this.deviceHooks = new DeviceHooks(native, pins);
    this.pins = pins;
    this.version = new Version(loaded.tables);
    this.#native = native;
    this.#cgroup = options.cgroup;
    this.#timeouts = options.timeouts;
    const legacy = loaded.packetPath === "legacy";
    this.table = legacy ? undefined : new NftTable(native, pins, ruleset(options));
    if (pins.has("links", SOCK_OPS)) this.#socketFollowers.add(EARLIER_RUN);
    const [firstNatPort, lastNatPort] = options.masqueradePorts ?? LEGACY_NAT_PORTS;
    this.#settings = {
      nodeNetns: native.netnsCookie(),
      natSecret: loaded.tables.settings.get(0)?.natSecret || randomBytes(8).readBigUInt64LE(),
      seconds: options.timeouts,
      udpStreamSeconds: options.timeouts.udpStream,
      firstNatPort,
      lastNatPort,
      podSockets: options.podSockets,
      masqueradeAll: options.masqueradeAll,
      spillNatPorts: !options.masqueradePorts,
      clientAddress: options.clientAddress,
      replyPath: options.replyPath === "auto" ? "device" : options.replyPath,
      algorithm: options.algorithm,
      picksUp: loaded.tables.settings.get(0)?.picksUp ?? false,
      failover: options.failover,
    };
  }

  /** How many entries this process has set or deleted. */
  get writes(): number {
    const { tables } = this.loaded;
    return Object.values(tables).reduce((sum, table) => sum + table.writes, -tables.version.writes);
  }

  /** Caps the timeouts of UDP and of closed TCP, also for the flows that exist. Infinity lifts the cap. */
  limitLinger(limit: number): void {
    const seconds = { ...this.#timeouts };
    for (const state of ["udp", "udpStream", "tcpClosed"] as const)
      seconds[state] = Math.min(seconds[state], limit);
    this.#settings = { ...this.#settings, seconds };
    this.#writeSettings();
  }

  /** Whether Services with Maglev that keep their clients take TCP mid-stream. */
  allowPickUp(picksUp: boolean): void {
    if (picksUp === this.#settings.picksUp) return;
    this.#settings = { ...this.#settings, picksUp };
    this.#writeSettings();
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
    // The legacy path's counts need it to see their sockets close.
    if (!on && !this.table) return;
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
