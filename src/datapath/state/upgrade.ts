/**
 * Takes a node over from the programs of layout 1 or 2, under traffic:
 *
 * 1. `prepare` makes our table leave the open flows as they are, and then the table is written.
 * 2. `moveFlows` puts the new program behind each old one, where it gets what that one leaves alone. It takes the
 *    frontends from the old programs, so that new flows go the new way, and moves the open ones to conntrack one by one.
 * 3. The old programs now translate nothing, so the hooks are swapped in any order. `finish` removes the rest.
 *
 * The old maps stay pinned until then. Traffic is served after each step, and the next agent may repeat all of them.
 */
import { FAMILIES } from "../../model/address.ts";
import type { BpfProgram, Native } from "../../native.ts";
import type { Conntrack } from "../../native-conntrack.ts";
import { each } from "../../time-slices.ts";
import { DeviceHooks } from "../attach/device-hooks.ts";
import { Links } from "../attach/links.ts";
import { isOnNode, servingBackend } from "../conntrack/owners.ts";
import { elementOf, takenOver, type UdpPick, type UdpPicks } from "../conntrack/udp-picks.ts";
import type { Timeouts } from "../maps/layout.ts";
import type { Tables } from "../maps/tables.ts";
import { FAMILY_NUMBERS } from "../nftables/fields.ts";
import type { Element } from "../nftables/set.ts";
import { SETS } from "../nftables/sets.ts";
import type { NftTable } from "../nftables/table.ts";
import { FlowMover } from "./move-flow.ts";
import { restoreNoted } from "./nat-notes.ts";
import { type OldEntry, type OldKey, OldMaps } from "./old-maps.ts";
import { removeOldMacvlans, removeOldRoutes } from "./old-wiring.ts";
import type { Folder, Pins } from "./pins.ts";

export interface UpgradeParts {
  readonly conntrack: Conntrack;
  readonly table: NftTable;
  readonly tables: Tables;
  readonly picks: UdpPicks;
  /** Runs behind the old ingress programs. */
  second(): BpfProgram;
  readonly timeouts: Timeouts;
}

const HOLD: readonly Element[] = FAMILIES.map((family) => [SETS.holds, FAMILY_NUMBERS[family]]);
const ADOPTING: readonly Element[] = FAMILIES.map((family) => [SETS.adopting, FAMILY_NUMBERS[family]]);
const RENEW_HOLD_MS = 1000;
/** Half of what the kernel lets a set hold that packets fill. */
const MOST_FIRST_PICKS = 32_768;

function pickOf(tables: Tables, key: OldKey, { service, to, sendsNotes }: OldEntry): UdpPick | undefined {
  const backend = servingBackend(tables, [service], { addr: to.dst, port: to.dport });
  return backend && { ...takenOver(key, backend, to.src !== key.src), features: Number(sendsNotes) };
}

/** Makes conntrack know the flow. Returns the pick, if it is the node's own UDP. */
function prepareFlow(old: OldMaps, key: OldKey, mover: FlowMover, tables: Tables): UdpPick | undefined {
  const client = key.protocol === "tcp" || key.hook === "egress" ? old.get(key) : undefined;
  if (!client) return undefined;
  mover.track(key, client);
  const pick = key.protocol === "udp" ? pickOf(tables, key, client) : undefined;
  if (pick && isOnNode(tables, client.to.dst)) mover.reservePort(client);
  return pick;
}

/** Runs the steps with the table's hold on. The hold lapses by itself if the agent dies. */
function* holding(table: NftTable, steps: Iterable<void>): Generator<void> {
  const hold = (on: boolean): void => {
    for (const element of HOLD) table.deleteIfPresent(element);
    if (on) for (const element of HOLD) table.add(element);
    table.commit();
  };
  let renewedAt = -Infinity;
  for (const _ of steps) {
    yield;
    if (performance.now() - renewedAt < RENEW_HOLD_MS) continue;
    renewedAt = performance.now();
    hold(true);
  }
  hold(false);
}

export class Upgrade {
  readonly #native: Native;
  readonly #pins: Pins;
  #moved = 0;
  #flowsHaveMoved = false;

  constructor(native: Native, pins: Pins) {
    this.#native = native;
    this.#pins = pins;
  }

  get unfinished(): boolean {
    return this.#folders().length > 0;
  }

  /**
   * The table sees the node's own datagrams before the old programs do, and would pick for them. So this returns their
   * picks, which must be in the table's first transaction. Flows that begin meanwhile are covered by ADOPTING.
   */
  *prepare({ conntrack, tables, timeouts }: UpgradeParts): Generator<void, Element[]> {
    const picks = new Map<string, Element>();
    restoreNoted(this.#pins, conntrack);
    for (const old of this.#oldMaps()) {
      const mover = new FlowMover(old, this.#pins, conntrack, timeouts);
      yield* each(old.clients(), (key) => {
        const pick = prepareFlow(old, key, mover, tables);
        if (pick && picks.size < MOST_FIRST_PICKS)
          picks.set(elementOf(pick).slice(1, -1).join(), elementOf(pick));
      });
    }
    return this.unfinished ? [...ADOPTING, ...picks.values()] : [];
  }

  /** Comes after the table is written, and before any device's hook is changed. */
  *moveFlows(parts: UpgradeParts, devices: readonly number[]): Generator<void> {
    if (this.#flowsHaveMoved) return;
    yield* this.#rememberLatePicks(parts);
    const hooks = new DeviceHooks(this.#native, this.#pins);
    for (const index of devices) {
      try {
        yield hooks.attachSecond(index, parts.second());
      } catch {
        // The slots serve this device until its hook is swapped, though with no client's own affinity.
      }
    }
    for (const old of this.#oldMaps()) yield* holding(parts.table, this.#empty(old, parts));
    // The old routes lead to a gateway that only the old egress hook knows.
    removeOldRoutes(this.#native);
    this.#flowsHaveMoved = true;
  }

  /** Call it after trying to attach every hook. Returns how many flows have moved since the last call. */
  *finish(): Generator<void, number> {
    if (!this.unfinished) return 0;
    const links = new Links(this.#native, this.#pins);
    for (const name of links.names()) if (/^(xdp|second)-/.test(name)) yield links.remove(name);
    const hooks = new DeviceHooks(this.#native, this.#pins);
    for (const { index } of this.#native.links()) yield hooks.detachSecond(index);
    removeOldMacvlans(this.#native);
    const moved = this.#moved;
    this.#moved = 0;
    return moved;
  }

  /** For the node's UDP flows that began while the table was being written. */
  *#rememberLatePicks({ table, tables, picks }: UpgradeParts): Generator<void> {
    for (const old of this.#oldMaps()) {
      yield* each(old.clients(), (key) => {
        const client = key.protocol === "udp" && key.hook === "egress" ? old.get(key) : undefined;
        const pick = client && pickOf(tables, key, client);
        if (pick) picks[isOnNode(tables, key.src) ? "overrule" : "remember"](pick);
      });
    }
    for (const element of ADOPTING) table.deleteIfPresent(element);
    table.commit();
  }

  /** Yields before each flow, so that the hold is on when that moves. */
  *#empty(old: OldMaps, { conntrack, table, tables, picks, timeouts }: UpgradeParts): Generator<void> {
    const mover = new FlowMover(old, this.#pins, conntrack, timeouts);
    const move = (key: OldKey): void => {
      const client = old.get(key);
      if (!client) return;
      const needsPick = key.protocol === "udp" && client.service !== 0;
      const pick = needsPick ? pickOf(tables, key, client) : undefined;
      if (pick) picks.remember(pick);
      // A UDP flow whose backend has stopped is due for a new one.
      const moved = mover.move(key, client, !needsPick || pick !== undefined);
      this.#moved += Number(moved);
      // With a pick and no entry, the hold would leave a flow of the node's to programs that have forgotten it.
      if (pick && !moved && key.hook === "egress" && !conntrack.find(key)) {
        table.deleteIfPresent(elementOf(pick));
        table.commit();
      }
    };
    // Each pass has only the flows that began during the one before.
    for (let pass = 0; pass < 2; pass++) yield* each(old.markUdpChecked(), () => {});
    yield* old.removeFrontends();
    yield* each(old.markUdpChecked(), () => {});
    // A packet that meets its flow half moved can open a flow to no frontend, which the second pass finds.
    for (let pass = 0; pass < 2; pass++) {
      for (const key of old.clients()) {
        yield;
        move(key);
      }
    }
  }

  #folders(): Folder[] {
    return this.#pins.retired().filter((folder) => this.#pins.has(folder, "fl_flows"));
  }

  *#oldMaps(): Generator<OldMaps> {
    for (const folder of this.#folders()) {
      const old = new OldMaps(this.#native, this.#pins, folder);
      try {
        yield old;
      } finally {
        old.close();
      }
    }
  }
}
