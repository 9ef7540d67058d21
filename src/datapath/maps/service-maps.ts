import type { Claim, Share } from "../../plan/claims.ts";
import {
  type Backend,
  backendId,
  type Frontend,
  type FrontendKey,
  frontendId,
  type PortName,
  type PortPlan,
  type PortSpan,
  portId,
  TRANSPORTS,
} from "../../plan/plan.ts";
import { each } from "../../time-slices.ts";
import { audit } from "./audit.ts";
import { roomIn } from "./growing.ts";
import { cidrOfRange, type FrontendEntry } from "./layout.ts";
import type { ServiceMirror } from "./mirror.ts";
import { PortBlocks } from "./port-blocks.ts";
import { PortUses, type Use } from "./port-uses.ts";
import { type Maps, StoredPort, sameFields } from "./stored-port.ts";
import { RANGE_MAPS } from "./stored-ranges.ts";
import type { Table, WriteError } from "./table.ts";
import type { Tables } from "./tables.ts";

function useOf({ protocol }: FrontendKey): Use {
  if (protocol === "tcp") return "tcpFrontend";
  return protocol === "sctp" ? "sctpFrontend" : "udpFrontend";
}

/** No spread: V8 would give each result a hidden class of its own, which is slow and takes memory. */
function storedFrontend(
  { addr, port, protocol, match }: FrontendKey,
  { kind, inside, outside, hasSourceRanges, hasExternalRanges }: Omit<FrontendEntry, "service">,
  service: number,
): FrontendKey & FrontendEntry {
  return { addr, port, protocol, match, kind, inside, outside, hasSourceRanges, hasExternalRanges, service };
}

/** A port that an earlier run left in the maps. */
export interface AdoptedPort {
  readonly port: string;
  /** Undefined if no plan can match it. */
  readonly name: PortName | undefined;
  readonly frontends: readonly string[];
}

/** Hears of each port that is found in the maps, or whose entry, slots or backends may have changed. */
export type PortFollower = (port: StoredPort) => void;

/** The nftables table has 22 bits for a service id. */
const MAX_ID = 2 ** 22 - 1;

/** The maps that describe Services and hostPorts, with a copy of what they hold to compare plans against. */
export class ServiceMaps {
  readonly #maps: Maps;
  readonly #ports = new Map<string, StoredPort>();
  readonly #frontends = new Map<string, FrontendKey & FrontendEntry>();
  readonly #blocks: PortBlocks;
  readonly #follow: PortFollower;
  readonly #ids = new Set<number>();
  /** Their first entries are written in bulk, and all before the first frontend. */
  readonly #portTables: readonly Pick<Table<unknown, unknown>, "map" | "holdBack" | "flush">[];
  #lastId = 0;

  constructor(tables: Tables, mirror: ServiceMirror, follow: PortFollower) {
    this.#follow = (port) => {
      port.mirror.follow();
      follow(port);
    };
    this.#portTables = [tables.names, tables.connections, tables.backends, tables.slots, tables.services];
    this.#blocks = new PortBlocks(tables);
    this.#maps = { tables, uses: new PortUses(tables.ports), mirror };
    mirror.mirror(() => this.#frontends.values());
  }

  /** Reads back what the maps hold, ids included. It yields often, so that its caller can pause. */
  *adopt(onPort: (port: AdoptedPort) => void): Generator<void> {
    const { tables, uses, mirror } = this.#maps;
    const byId = new Map<number, StoredPort>();
    const frontendsById = new Map<number, string[]>();
    const port = (id: number): StoredPort => {
      const stored = byId.get(id) ?? new StoredPort(id, this.#maps);
      byId.set(id, stored);
      return stored;
    };
    const leadsTo = (frontend: string, service: number): void => {
      if (!frontendsById.get(port(service).id)?.push(frontend)) frontendsById.set(service, [frontend]);
    };
    yield* each(tables.ports.track({ skipZeros: true }), ([number, use]) => uses.adopt(number, use));
    yield* each(tables.names.track(), ([id, name]) => {
      port(id).name = name;
    });
    yield* each(tables.services.track(), ([id, entry]) => {
      port(id).entry = entry;
    });
    const withoutId: (() => void)[] = [];
    yield* each(tables.backends.track(), ([key, entry]) => {
      const write = port(key.service).adoptBackend(key.endpoint, entry);
      if (write) withoutId.push(write);
    });
    for (const write of withoutId) yield write();
    yield* each(tables.slots.track(), ([key, endpoint]) => {
      port(key.service).slots[key.set][key.slot] = backendId(endpoint);
    });
    for (const [map] of RANGE_MAPS)
      yield* each(tables[map].track(), ([key]) =>
        port(key.service).rangesIn(map).cidrs.add(cidrOfRange(key)),
      );
    yield* each(tables.frontends.track(), ([key, entry]) => {
      const frontend = frontendId(key);
      const stored = storedFrontend(key, entry, entry.service);
      this.#frontends.set(frontend, stored);
      mirror.replaceFrontend(undefined, stored);
      leadsTo(frontend, entry.service);
      uses.count(key.port, useOf(key), 1);
    });
    yield* each(yield* this.#blocks.adopt(), (ranges) => leadsTo(frontendId(ranges), ranges.service));
    yield* each(this.#blocks.ids, (id) => this.#mirrorRanges(id));
    if (byId.size === 0) for (const table of this.#portTables) table.holdBack(roomIn(table.map));
    yield* each(byId, ([id, stored]) => {
      // One with no name, or a second of the same name, matches no plan and so gets pruned.
      const name = stored.name && !this.#ports.has(portId(stored.name)) ? stored.name : undefined;
      const key = name ? portId(name) : `unnamed ${id}`;
      this.#ports.set(key, stored);
      this.#ids.add(id);
      this.#lastId = Math.max(this.#lastId, id);
      this.#follow(stored);
      onPort({ port: key, name, frontends: frontendsById.get(id) ?? [] });
    });
  }

  /** Puts right what others have changed, a pointer after what it points at. Returns how many entries that were. */
  *audit(): Generator<void, number> {
    const { tables, uses } = this.#maps;
    this.#flush();
    const ofPorts = <T>(entries: (port: StoredPort) => Iterable<T>): Iterable<T> =>
      flatMap(this.#ports.values(), entries);
    const audits = [
      audit(
        tables.names,
        ofPorts(({ id, name }) => (name ? [[id, name]] : [])),
      ),
      ...RANGE_MAPS.map(([map]) =>
        audit(
          tables[map],
          ofPorts((port) => port.ranges?.[map]?.entries() ?? []),
        ),
      ),
      audit(
        tables.backends,
        ofPorts((port) => port.backendEntries()),
      ),
      audit(
        tables.slots,
        ofPorts((port) => port.slotEntries()),
      ),
      audit(
        tables.services,
        ofPorts(({ id, entry }) => (entry ? [[id, entry]] : [])),
      ),
      audit(tables.ports, uses.entries()),
      audit(
        tables.frontends,
        flatMap(this.#frontends.values(), (frontend) => [[frontend, frontend]]),
      ),
      this.#blocks.audit(),
    ];
    let repaired = 0;
    for (const steps of audits) repaired += yield* steps;
    return repaired;
  }

  /** Gives each of the frontends that leads to one of the ports. */
  *frontendsOf(ports: readonly string[], frontends: readonly string[]): Generator<Omit<Claim, "owner">> {
    const usable = ports.filter((port) => this.#ports.get(port)?.entry);
    const byService = new Map(usable.map((port) => [this.#ports.get(port)?.id, port]));
    for (const id of frontends) {
      for (const frontend of this.#under(id)) {
        const port = byService.get(frontend.service);
        if (port) yield { id, frontend, port };
      }
    }
  }

  /** Each that any of the ports has, once. */
  *externalRangesOf(ports: readonly string[]): Generator<void, string[]> {
    const cidrs = new Set<string>();
    for (const port of ports)
      yield* each(this.#ports.get(port)?.ranges?.ext_ranges?.cidrs ?? [], (cidr) => cidrs.add(cidr));
    return [...cidrs];
  }

  hasPortRanges(addr: string): boolean {
    return TRANSPORTS.some((protocol) =>
      this.#blocks.has(frontendId({ addr, port: 0, protocol, match: "port_range" })),
    );
  }

  backendsOf(port: string): ReadonlyMap<string, Backend> | undefined {
    return this.#ports.get(port)?.backends;
  }

  /** Tells whether one of these frontends leads to a port. */
  reachedBy(frontends: Iterable<string>): (port: string) => boolean {
    const ids = new Set<number | undefined>();
    for (const id of frontends) for (const { service } of this.#under(id)) ids.add(service);
    return (port) => ids.has(this.#ports.get(port)?.id);
  }

  *prepare(port: string, plan: PortPlan): Generator<void, WriteError | undefined> {
    const stored = this.#ports.get(port) ?? new StoredPort(this.#takeId(), this.#maps);
    this.#ports.set(port, stored);
    try {
      return yield* stored.prepare(plan);
    } finally {
      this.#follow(stored);
      this.#maps.mirror.portPrepared();
    }
  }

  hasSurplus(port: string, plan: PortPlan): boolean {
    return this.#ports.get(port)?.hasSurplus(plan) ?? false;
  }

  *retire(port: string, plan: PortPlan | undefined): Generator<void> {
    const stored = this.#ports.get(port);
    if (!stored) return;
    try {
      yield* stored.retire(plan);
    } finally {
      this.#follow(stored);
    }
    if (plan) return;
    this.#ports.delete(port);
    this.#ids.delete(stored.id);
    this.#maps.mirror.closePort(stored);
  }

  /** The port must have been prepared. */
  setFrontend(id: string, frontend: Frontend, port: string): void {
    const { tables, uses, mirror } = this.#maps;
    const wanted = storedFrontend(frontend, frontend, this.#preparedId(port));
    const before = this.#frontends.get(id);
    if (sameFields(before, wanted)) return;
    this.#publishPorts();
    if (!before) mirror.beforeFrontend(wanted);
    uses.raise(frontend.port, useOf(frontend));
    tables.frontends[before ? "set" : "add"](wanted, wanted);
    this.#frontends.set(id, wanted);
    mirror.replaceFrontend(before, wanted);
    if (!before) uses.count(frontend.port, useOf(frontend), 1);
  }

  deleteFrontend(id: string): void {
    const stored = this.#frontends.get(id);
    if (!stored) return;
    this.#maps.tables.frontends.delete(stored);
    this.#frontends.delete(id);
    this.#maps.mirror.replaceFrontend(stored, undefined);
    this.#maps.uses.count(stored.port, useOf(stored), -1);
  }

  /** The ports of the shares must have been prepared. Whatever serves the `kept` ports now stays. */
  *setPortRanges(id: string, shares: readonly Share[], kept: readonly PortSpan[]): Generator<void> {
    const wanted = shares.map(({ claim, spans }) => ({
      ...claim.frontend,
      spans,
      service: this.#preparedId(claim.port),
    }));
    this.#publishPorts();
    try {
      yield* this.#blocks.set(id, wanted, kept);
    } finally {
      this.#mirrorRanges(id);
    }
  }

  /** Ends a round of changes. */
  *settle(): Generator<void> {
    this.#maps.mirror.settle();
    this.#flush();
    yield* this.#maps.uses.settle();
    this.#blocks.settle();
  }

  #publishPorts(): void {
    this.#maps.mirror.publishPorts();
    this.#flush();
  }

  #flush(): void {
    for (const table of this.#portTables) table.flush();
  }

  /** In a circle, so that an id rests before another port gets it. */
  #takeId(): number {
    do this.#lastId = this.#lastId < MAX_ID ? this.#lastId + 1 : 1;
    while (this.#ids.has(this.#lastId));
    this.#ids.add(this.#lastId);
    return this.#lastId;
  }

  #mirrorRanges(id: string): void {
    this.#maps.mirror.setRanges(id, this.#blocks.under(id));
  }

  #under(id: string): readonly (Frontend & FrontendEntry)[] {
    const frontend = this.#frontends.get(id);
    return frontend ? [frontend] : this.#blocks.under(id);
  }

  #preparedId(port: string): number {
    const stored = this.#ports.get(port);
    if (!stored?.entry) throw new Error(`${port} is not in the maps`);
    return stored.id;
  }
}

/** Node 20 has no Iterator.prototype.flatMap. */
function* flatMap<T, U>(items: Iterable<T>, expand: (item: T) => Iterable<U>): Generator<U> {
  for (const item of items) yield* expand(item);
}
