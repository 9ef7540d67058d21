import { randomInt } from "node:crypto";
import { now } from "../../clock.ts";
import { familyOf } from "../../model/address.ts";
import { type Family, NONE } from "../../model/records.ts";
import { type Backend, type BackendSet, backendId, type ClientAddressMode } from "../../plan/plan.ts";
import type { BackendName, PortMirror, PortState } from "../maps/mirror.ts";
import { scaleDown } from "../maps/slots.ts";
import type { RangeMap } from "../maps/stored-ranges.ts";
import type { Tables } from "../maps/tables.ts";
import type { BackendIds, Zones } from "./backend-ids.ts";
import { outermost } from "./fields.ts";
import type { Element } from "./set.ts";
import { type FamilySets, SETS } from "./sets.ts";
import type { NftTable } from "./table.ts";
import { bits, FRONTEND, TAG } from "./tag.ts";

export interface PortSetsParts {
  readonly table: NftTable;
  readonly tables: Tables;
  readonly ids: BackendIds;
  readonly zones: Zones;
  readonly clientAddress: ClientAddressMode;
  /** Differs between nodes, so that they do not all favour the same backends. */
  readonly rotation: number;
  /** Hears of a UDP backend that is down, or is about to leave the maps. */
  udpBackendStopped(name: BackendName, backend: Backend): void;
}

/** A backend that serves, and that new flows are to pass over for now. */
export interface Avoidance {
  readonly cluster: boolean;
  readonly local: boolean;
  /** The backend's open UDP flows are to leave it too. */
  readonly movesFlows: boolean;
}

interface Named extends BackendName {
  backend: Backend;
}

const RANGE_SETS: readonly [RangeMap, FamilySets][] = [
  ["ranges", SETS.sourceRanges],
  ["ext_ranges", SETS.externalRanges],
];

/** In fl_affinity the node is one client, whichever of its addresses it uses. */
const NODE_AS_CLIENT = "::";

/** Few slots keep the table small. Those of a set with more than 64 backends reach only some. */
function slotElements(key: number, tags: readonly number[]): Element[] {
  const [first] = tags;
  if (first === undefined) return [];
  const [map, size] = tags.length > 8 ? [SETS.slots64, 64] : [SETS.slots8, tags.length > 1 ? 8 : 0];
  const elements: Element[] = [
    [SETS.served, key],
    [SETS.slots1, key, first],
  ];
  for (let slot = 0; slot < size; slot++) elements.push([map, key, slot, tags[slot % tags.length] ?? first]);
  return elements;
}

function stoppedElement({ zone, backend: { addr } }: Named): Element {
  return [SETS.stoppedBackends[familyOf(addr)], zone, addr];
}

/** The table's elements for one port: its backends, its slots and its source ranges. */
export class PortSets implements PortMirror {
  readonly #parts: PortSetsParts;
  readonly #port: PortState;
  readonly #named = new Map<string, Named>();
  #clusterTags: readonly number[] = NONE;
  #localTags: readonly number[] = NONE;
  #ranges: Partial<Record<RangeMap, { revision: number; cidrs: readonly string[] }>> | undefined;
  /** With session affinity, the backend that all slots hold. */
  #affine: string | undefined;
  #avoided: ReadonlyMap<string, Avoidance> | undefined;

  constructor(parts: PortSetsParts, port: PortState) {
    this.#parts = parts;
    this.#port = port;
  }

  get udpBackends(): Iterable<Named> {
    return this.#isUdp ? this.#named.values() : NONE;
  }

  *elements(): Generator<Element> {
    for (const named of this.#named.values()) yield* this.#elementsOf(named);
    yield* slotElements(this.#slotKey("cluster"), this.#clusterTags);
    yield* slotElements(this.#slotKey("local"), this.#localTags);
    for (const [map, sets] of RANGE_SETS)
      yield* this.#rangeElements(sets, this.#ranges?.[map]?.cidrs ?? NONE);
  }

  adopt(key: string, backend: Backend, { id, zone }: BackendName): boolean {
    if (!this.#parts.ids.adopt(id)) return false;
    if (zone) this.#parts.zones.adopt(zone);
    this.#enter(key, { id, zone, backend });
    // The last agent may have died before it told of this.
    if (zone && backend.state === "down") this.#parts.udpBackendStopped({ id, zone }, backend);
    return true;
  }

  name(key: string, backend: Backend): BackendName {
    const { table, ids, zones } = this.#parts;
    const known = this.#named.get(key);
    if (known?.zone && known.backend.state === "down" && backend.state !== "down") {
      // The backend's replies must pass before a map says that it serves.
      table.deleteIfPresent(stoppedElement(known));
      table.commit();
    }
    if (known) return known;
    const named = { id: ids.take(), zone: this.#isUdp ? this.#takeZone(key) : 0, backend };
    if (named.zone && zones.wasUsed(named.zone)) table.deleteIfPresent(stoppedElement(named));
    return this.#enter(key, named);
  }

  publish(): void {
    this.#parts.table.commit();
  }

  changed(key: string, backend: Backend): void {
    const named = this.#named.get(key);
    if (!named) return;
    const before = { ...named };
    named.backend = backend;
    if (before.backend.state === backend.state && before.backend.onThisNode === backend.onThisNode) return;
    const wasServing = before.backend.state !== "down";
    this.#parts.table.replace(this.#elementsOf(before), this.#elementsOf(named));
    if (!this.#isUdp || !wasServing || backend.state !== "down") return;
    this.#parts.udpBackendStopped(named, backend);
    this.#dropReplies(named);
  }

  leaving(key: string): void {
    const named = this.#named.get(key);
    if (!named?.zone) return;
    this.#parts.zones.rest(named.zone);
    this.#parts.udpBackendStopped(named, named.backend);
  }

  /** Takes all such backends of the port. It may come in the middle of an update. */
  avoid(avoided: ReadonlyMap<string, Avoidance>): void {
    const keys = new Set([...avoided.keys(), ...(this.#avoided?.keys() ?? [])]);
    const named = [...keys].flatMap((key) => this.#named.get(key) ?? []);
    const before = named.flatMap((each) => this.#elementsOf(each));
    this.#avoided = avoided.size > 0 ? avoided : undefined;
    this.#parts.table.replace(
      before,
      named.flatMap((each) => this.#elementsOf(each)),
    );
    this.#followSlots();
  }

  follow(): void {
    this.#followSlots();
    this.#followRanges();
    // Last, since no slot names them any more.
    if (this.#named.size > this.#port.backends.size) this.#releaseSurplus();
  }

  #followSlots(): void {
    const { table } = this.#parts;
    const [cluster, local] = [this.#tagsOf("cluster"), this.#tagsOf("local")];
    const sameTags = (a: readonly number[], b: readonly number[]): boolean =>
      a.length === b.length && a.every((tag, i) => tag === b[i]);
    for (const [set, before, after] of [
      ["cluster", this.#clusterTags, cluster],
      ["local", this.#localTags, local],
    ] as const) {
      const key = this.#slotKey(set);
      if (!sameTags(before, after)) table.replace(slotElements(key, before), slotElements(key, after));
    }
    [this.#clusterTags, this.#localTags] = [cluster, local];
  }

  get #isUdp(): boolean {
    return this.#port.name?.protocol === "udp";
  }

  get #family(): Family {
    return this.#port.name?.ipVersion === 6 ? "IPv6" : "IPv4";
  }

  #enter(key: string, named: Named): Named {
    this.#named.set(key, named);
    for (const element of this.#elementsOf(named)) this.#parts.table.add(element);
    return named;
  }

  #releaseSurplus(): void {
    const { table, ids, zones } = this.#parts;
    for (const [key, named] of this.#named) {
      if (this.#port.backends.has(key)) continue;
      this.#named.delete(key);
      for (const element of this.#elementsOf(named)) table.delete(element);
      ids.release(named.id);
      if (!named.zone) continue;
      zones.release(named.zone, `${this.#port.id} ${key}`);
      if (named.backend.state !== "down") this.#dropReplies(named);
    }
  }

  #takeZone(key: string): number {
    const { zones } = this.#parts;
    const taken = (): Set<number> => new Set(Array.from(this.#named.values(), ({ zone }) => zone));
    return zones.takeBack(`${this.#port.id} ${key}`) ?? zones.take(taken);
  }

  /** Comes after the maps say that the backend has stopped. */
  #dropReplies(named: Named): void {
    this.#parts.table.add(stoppedElement(named));
    this.#parts.table.add([SETS.draining, named.zone]);
  }

  #elementsOf({ id, zone, backend: { addr, port, state, onThisNode } }: Named): Element[] {
    const family = familyOf(addr);
    const elements: Element[] = [
      port ? [SETS.backends[family], id, addr, port] : [SETS.rangeBackends[family], id, addr],
    ];
    if (onThisNode) elements.push([SETS.localBackends[family], id, addr]);
    if (zone) elements.push([SETS.zones, id, zone]);
    if (zone && state !== "down" && !this.#avoided?.get(backendId({ addr, port }))?.movesFlows)
      elements.push([SETS.udpBackends, id, this.#service]);
    return elements;
  }

  get #service(): number {
    return this.#port.id & FRONTEND.service;
  }

  #slotKey(set: BackendSet): number {
    return bits(this.#service, set === "local" && FRONTEND.local);
  }

  /** The tags of up to 64 members of the set. */
  #tagsOf(set: BackendSet): readonly number[] {
    const { id, entry, name, slots, backends } = this.#port;
    const count = (set === "cluster" ? entry?.clusterCount : entry?.localCount) ?? 0;
    if (!entry || count === 0) return NONE;
    const mode = entry.clientAddress === "default" ? this.#parts.clientAddress : entry.clientAddress;
    const hides = mode === "hide" && set === "cluster" && name?.owner === "service";
    const isAvoided = (key: string = ""): boolean => this.#avoided?.get(key)?.[set] === true;
    const others = this.#avoided && slots[set].slice(0, count).filter((key) => !isAvoided(key));
    const [members, size] = others?.length ? [others, others.length] : [slots[set], count];
    const nth = (i: number): string | undefined => members[(this.#parts.rotation + id + i) % size];
    const affine = entry.affinitySeconds ? this.#affineBackend(set, count) : undefined;
    const groupOf = (key: string): number => backends.get(key)?.group ?? 0;
    const spread = (): (string | undefined)[] =>
      entry.weighted
        ? scaleDown(members.slice(0, size), 64, groupOf, this.#parts.rotation + id)
        : Array.from({ length: Math.min(size, 64) }, (_, i) => nth(i));
    const keys = entry.affinitySeconds ? [isAvoided(affine) ? nth(0) : affine] : spread();
    return keys.flatMap((key = "") => {
      const named = backends.has(key) ? this.#named.get(key) : undefined;
      return named
        ? bits(TAG.prefix, TAG.fromSlots, named.id, (hides || !named.backend.onThisNode) && TAG.masquerade)
        : [];
    });
  }

  /** The choice is stored in fl_affinity, so that it outlasts the agent. */
  #affineBackend(set: BackendSet, count: number): string | undefined {
    const { id, entry, slots, backends } = this.#port;
    const { affinity } = this.#parts.tables;
    const client = { service: id, client: NODE_AS_CLIENT };
    const stored = this.#affine === undefined ? affinity.get(client) : undefined;
    if (stored) this.#affine = backendId(stored.endpoint);
    const backend = backends.get(this.#affine ?? "");
    if (set === "local") return backend?.inLocalSet ? this.#affine : slots.local[0];
    if (backend?.inClusterSet) return this.#affine;
    // Where the node has a backend of its own, one choice can serve both sets, unless that would skew shares.
    const members = slots.cluster.slice(0, count);
    const inBoth = entry?.weighted ? [] : members.filter((key) => backends.get(key ?? "")?.inLocalSet);
    const choices = inBoth.length > 0 ? inBoth : members;
    this.#affine = choices[randomInt(choices.length)];
    const endpoint = backends.get(this.#affine ?? "");
    if (endpoint) affinity.set(client, { endpoint, used: now() });
    return this.#affine;
  }

  #rangeElements(sets: FamilySets, cidrs: readonly string[]): Element[] {
    return cidrs.map((cidr) => [sets[familyOf(cidr)], this.#service, cidr]);
  }

  #followRanges(): void {
    for (const [map, sets] of RANGE_SETS) {
      const [stored, before] = [this.#port.ranges?.[map], this.#ranges?.[map]];
      if (!stored || stored.revision === before?.revision) continue;
      const cidrs = outermost(stored.cidrs, this.#family);
      this.#parts.table.replace(
        this.#rangeElements(sets, before?.cidrs ?? NONE),
        this.#rangeElements(sets, cidrs),
      );
      this.#ranges = { ...this.#ranges, [map]: { revision: stored.revision, cidrs } };
    }
  }
}
