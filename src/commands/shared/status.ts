import { now } from "../../clock.ts";
import { SOCK_OPS, SOCKET_HOOKS } from "../../datapath/attach/socket-hooks.ts";
import { dropCounter } from "../../datapath/counts.ts";
import { limitOf } from "../../datapath/maps/growing.ts";
import { flagFor } from "../../datapath/maps/sizes.ts";
import { boundedTables, dropReasonsOf } from "../../datapath/maps/tables.ts";
import { countEntries } from "../../datapath/state/migrate.ts";
import type { XdpState } from "../../features/cache/maps.ts";
import type { Hook } from "../../native.ts";
import type { State } from "./state.ts";

export interface MapUse {
  readonly name: string;
  readonly entries: number;
  readonly maxEntries: number;
  readonly flag: string | null;
}

export interface DeviceStatus {
  readonly name: string;
  readonly index: number;
  /** Null for a device that the agent has not seen, or leaves alone. */
  readonly role: string | null;
  readonly ingress: Attachment;
  readonly egress: Attachment;
  /** Null unless XDP was asked for, and the device is an uplink. */
  readonly xdp: XdpState | null;
}

type Attachment = "tcx" | "clsact" | null;

export function mapUse({ tables, pins }: State): MapUse[] {
  return boundedTables(tables).map(({ name, map }) => ({
    name,
    entries: countEntries(map),
    maxEntries: limitOf(pins, { name, map }),
    flag: flagFor(name) ?? null,
  }));
}

/** Every reason, also those that have not occurred. */
export function dropCounts({ tables, object, nftables }: State): Record<string, number> {
  const dropsOf = dropCounter(tables, nftables);
  return Object.fromEntries(dropReasonsOf(object).map((reason) => [reason, dropsOf(reason)]));
}

/** The cgroup's id or the device's index that a pinned link is attached to, or 0. */
function targetOf({ native, pins }: State, name: string): number {
  if (!pins.has("links", name)) return 0;
  const link = native.openLink(pins.path("links", name));
  const { target } = link.info();
  link.close();
  return target;
}

export function socketHooks(state: State): { hook: string; cgroupId: number | null }[] {
  const { attempts, load_counts } = state.tables;
  // connect() records its attempts with or without that hook.
  const followsSockets =
    state.pins.has("links", SOCK_OPS) ||
    !attempts.entries().next().done ||
    !load_counts.entries().next().done;
  const hooks = followsSockets ? [...SOCKET_HOOKS, SOCK_OPS] : SOCKET_HOOKS;
  return hooks.map((hook) => ({ hook, cgroupId: targetOf(state, hook) || null }));
}

export function deviceStatus(state: State): DeviceStatus[] {
  const attachment = (index: number, hook: Hook): Attachment => {
    if (targetOf(state, `${hook}-${index}`) === index) return "tcx";
    return state.native.filters(index, hook).some(({ name }) => name?.startsWith("fl_")) ? "clsact" : null;
  };
  return state.native.links().map(({ name, index }) => ({
    name,
    index,
    role: state.tables.devices.get(index)?.role ?? null,
    ingress: attachment(index, "ingress"),
    egress: attachment(index, "egress"),
    xdp: state.tables.xdp_devices.get(index) ?? null,
  }));
}

export interface FastPathStatus {
  readonly udp: boolean;
  readonly tcp: boolean;
  readonly paused: boolean;
  readonly packets: number;
}

export function fastPathStatus({ tables }: State): FastPathStatus {
  const stored = tables.fast_path.get(0);
  const { udp = false, tcp = false, until = 0n } = stored?.xdpOnly ? {} : (stored ?? {});
  const paused = udp && until < now();
  return { udp, tcp, paused, packets: Number(tables.fast_packets.get(0) ?? 0) };
}
