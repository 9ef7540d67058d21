import { createHash } from "node:crypto";
import type { Backend, ClientAddressMode } from "../../plan/plan.ts";
import type { BackendKey } from "../maps/layout.ts";
import type { BackendName, PortMirror, PortState, ServiceMirror, StoredFrontend } from "../maps/mirror.ts";
import type { RangeFrontend } from "../maps/port-blocks.ts";
import type { Tables } from "../maps/tables.ts";
import { BackendIds, Zones } from "./backend-ids.ts";
import { FrontendSets } from "./frontend-sets.ts";
import { type Avoidance, PortSets, type PortSetsParts } from "./port-sets.ts";
import type { Element } from "./set.ts";
import { SETS } from "./sets.ts";
import type { NftTable } from "./table.ts";
import { DROP_REASONS, FRONTEND } from "./tag.ts";

export interface ServiceSetsOptions {
  readonly nodeName: string;
  readonly masqueradeAll: boolean;
  readonly clientAddress: ClientAddressMode;
  readonly timeouts: { readonly udpStream: number };
}

/** A UDP flow that is stopped must not find the entry that it had while it was served. */
const ZONES_OF_DROPS: readonly Element[] = Object.values(DROP_REASONS).map((id) => [SETS.zones, id, id]);

/** Keeps the table's sets equal to the maps that describe Services and hostPorts. */
export class ServiceSets implements ServiceMirror {
  /** Is called before new frontends reach the kernel. */
  beforeNewFrontends: () => void = () => {};
  beforeFrontend: (frontend: StoredFrontend) => void = () => {};
  /** Is called once the kernel has all changes of a round. */
  onSettled: () => void = () => {};
  /** Hears of a UDP backend that is down, has lost a frontend, or is about to leave the maps. */
  onUdpBackendStopped: (name: BackendName, backend: Backend) => void = () => {};
  readonly #table: NftTable;
  readonly #parts: PortSetsParts;
  readonly #ports = new Map<number, PortSets>();
  readonly #frontends: FrontendSets;
  #stored: () => Iterable<StoredFrontend> = () => [];
  #hasNewBackends = false;

  constructor(table: NftTable, tables: Tables, options: ServiceSetsOptions) {
    this.#table = table;
    this.#frontends = new FrontendSets(table, options.masqueradeAll, () => this.#stored());
    this.#parts = {
      table,
      tables,
      ids: new BackendIds(),
      zones: new Zones(tables.zones, options.timeouts.udpStream),
      clientAddress: options.clientAddress,
      rotation: createHash("sha256").update(options.nodeName).digest().readUInt16LE(),
      udpBackendStopped: (name, backend) => this.onUdpBackendStopped(name, backend),
    };
    this.#frontends.onUdpFrontendLeft = (service) => {
      for (const named of this.#ports.get(service)?.udpBackends ?? [])
        this.onUdpBackendStopped(named, named.backend);
    };
    table.replace([], ZONES_OF_DROPS);
    table.include(() => this.#elements());
  }

  /** All but port ranges. */
  get frontends(): Iterable<StoredFrontend> {
    return this.#stored();
  }

  /** By their ids. */
  udpBackends(): Map<number, BackendKey> {
    const backends = new Map<number, BackendKey>();
    for (const [service, port] of this.#ports)
      for (const { id, backend } of port.udpBackends) backends.set(id, { service, endpoint: backend });
    return backends;
  }

  /** Fills a port's slots without these backends, by their `backendId`. The next commit writes that. */
  avoid(service: number, backends: ReadonlyMap<string, Avoidance>): void {
    this.#ports.get(service)?.avoid(backends);
  }

  mirror(frontends: () => Iterable<StoredFrontend>): void {
    this.#stored = frontends;
  }

  openPort(port: PortState): PortMirror {
    const sets = new PortSets(this.#parts, port);
    this.#ports.set(port.id, sets);
    return sets;
  }

  closePort({ id }: PortState): void {
    this.#ports.delete(id);
    this.#table.deleteIfPresent([SETS.connections, id & FRONTEND.service]);
  }

  portPrepared(): void {
    this.#hasNewBackends = true;
    this.#table.commitIfLarge();
  }

  publishPorts(): void {
    if (this.#hasNewBackends) this.#table.commit();
    else this.#table.commitIfLarge();
    this.#hasNewBackends = false;
  }

  replaceFrontend(before: StoredFrontend | undefined, after: StoredFrontend | undefined): void {
    this.#frontends.replace(before, after);
  }

  setRanges(id: string, ranges: readonly RangeFrontend[]): void {
    this.#frontends.setRanges(id, ranges);
  }

  settle(): void {
    if (this.#frontends.added) this.beforeNewFrontends();
    this.#frontends.added = false;
    this.#table.commit();
    this.onSettled();
  }

  *#elements(): Generator<Element> {
    yield* ZONES_OF_DROPS;
    for (const port of this.#ports.values()) yield* port.elements();
  }
}
