/**
 * The kernel allocates a hash map's buckets for its full size at once, 16 bytes each. So the largest maps begin small, and
 * are replaced by one of the full size when they fill. The programs find each through a holder: see bpf/lib/maps.h.
 */
import { codeOf } from "../../fault.ts";
import type { BpfMap, BpfObject, Native } from "../../native.ts";
import type { Pins } from "../state/pins.ts";
import { words } from "./codec.ts";
import { batches } from "./table.ts";

/** Enough for 3,000 Services with five endpoints each. Any other map that has a holder begins with one entry. */
const FIRST_SIZES: Readonly<Record<string, number>> = {
  fl_frontends: 8192,
  fl_services: 8192,
  fl_connections: 8192,
  fl_cluster_ips: 8192,
  fl_backends: 16_384,
  fl_slots: 16_384,
  fl_maglev: 1024,
};
/** A name has at most 15 characters. */
const SHORT_HOLDERS: Readonly<Record<string, string>> = {
  fl_connections: "fl_at_counts",
  fl_cluster_ips: "fl_at_ips",
};
const holderOf = (name: string): string => SHORT_HOLDERS[name] ?? name.replace("fl_", "fl_at_");
const FIRST_INDEX = Buffer.alloc(4);

/** For an object that is not loaded yet. A map that has grown stays so. Returns the full size of each. */
export function beginSmall(native: Native, pins: Pins, object: BpfObject): Map<string, number> {
  const limits = new Map<string, number>();
  const shapes = object.maps();
  for (const { name, maxEntries } of shapes) {
    if (!shapes.some((each) => each.name === holderOf(name))) continue;
    const first = FIRST_SIZES[name] ?? 1;
    limits.set(name, maxEntries);
    const pinned = pins.has("maps", name) ? native.openMap(pins.path("maps", name)) : undefined;
    if ((pinned?.info().maxEntries ?? 0) <= first) object.resize(name, Math.min(first, maxEntries));
    pinned?.close();
  }
  return limits;
}

/** The most entries that a map can come to hold. It is noted beside the pins, for commands that run with no agent. */
export function limitOf(pins: Pins, { name, map }: { name: string; map: BpfMap }): number {
  const noted = pins.list("limits").find((note) => note.startsWith(`${name}-`));
  return Math.max(map.info().maxEntries, Number(noted?.slice(name.length + 1) ?? 0));
}

export class GrowingMap implements BpfMap {
  readonly #name: string;
  readonly #limit: number;
  readonly #pins: Pins;
  readonly #holder: BpfMap;
  #map: BpfMap;

  /** The holder may have another map, with the same entries, if an agent died while that grew. */
  constructor(name: string, limit: number, pins: Pins, open: (name: string) => BpfMap) {
    [this.#name, this.#limit, this.#pins] = [name, limit, pins];
    [this.#map, this.#holder] = [open(name), open(holderOf(name))];
    if (this.#holder.lookup(FIRST_INDEX)?.readUInt32LE() !== this.#map.info().id) this.#hold(this.#map);
    const note = `${name}-${limit}`;
    for (const old of pins.list("limits"))
      if (old.startsWith(`${name}-`) && old !== note) pins.remove("limits", old);
    pins.note("limits", note);
  }

  /** Returns false if the map has its full size already. */
  grow(): boolean {
    if (this.#map.info().maxEntries >= this.#limit) return false;
    const [small, large] = [this.#map, this.#map.emptyCopy(this.#limit)];
    try {
      for (const { keys, values } of batches(small)) large.updateAll(keys, values);
      this.#hold(large);
    } catch (error) {
      large.close();
      throw error;
    }
    this.#map = large;
    small.close();
    this.#pins.put("maps", this.#name, large);
    return true;
  }

  readonly update: BpfMap["update"] = (key, value, only) =>
    this.#withRoom(() => this.#map.update(key, value, only));
  readonly updateAll: BpfMap["updateAll"] = (keys, values) =>
    this.#withRoom(() => this.#map.updateAll(keys, values));
  readonly lookup: BpfMap["lookup"] = (key) => this.#map.lookup(key);
  readonly delete: BpfMap["delete"] = (key) => this.#map.delete(key);
  readonly read: BpfMap["read"] = (limit, cursor) => this.#map.read(limit, cursor);
  readonly info: BpfMap["info"] = () => this.#map.info();
  readonly descriptor: BpfMap["descriptor"] = () => this.#map.descriptor();
  readonly emptyCopy: BpfMap["emptyCopy"] = (maxEntries) => this.#map.emptyCopy(maxEntries);
  readonly pin: BpfMap["pin"] = (path) => this.#map.pin(path);
  readonly close: BpfMap["close"] = () => this.#map.close();

  get limit(): number {
    return this.#limit;
  }

  get current(): BpfMap {
    return this.#map;
  }

  #withRoom(write: () => void): void {
    try {
      write();
    } catch (error) {
      if (codeOf(error) !== "E2BIG" || !this.grow()) throw error;
      write();
    }
  }

  /** The kernel returns once no program reads the earlier map any more. */
  #hold(map: BpfMap): void {
    this.#holder.update(FIRST_INDEX, words(map.descriptor()));
  }
}

/** The addon takes only its own handles as arguments. */
export function handleOf(map: BpfMap): BpfMap {
  return map instanceof GrowingMap ? map.current : map;
}

export function roomIn(map: BpfMap): number {
  return map instanceof GrowingMap ? map.limit : map.info().maxEntries;
}
