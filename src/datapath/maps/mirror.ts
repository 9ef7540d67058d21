/** How the nftables table hears of each write to the maps, and gets its own writes in before them where it must. */
import type { Backend, BackendSet, FrontendKey, PortName } from "../../plan/plan.ts";
import type { ClusterIpUse, FrontendEntry, ServiceEntry } from "./layout.ts";
import type { RangeFrontend } from "./port-blocks.ts";
import type { RangeMap, StoredRanges } from "./stored-ranges.ts";

export type StoredFrontend = FrontendKey & FrontendEntry;

/** What a tag and conntrack know a backend by. */
export interface BackendName {
  readonly id: number;
  readonly zone: number;
}

/** What the maps hold under one service id. */
export interface PortState {
  readonly id: number;
  readonly name: PortName | undefined;
  readonly entry: ServiceEntry | undefined;
  readonly slots: Readonly<Record<BackendSet, readonly (string | undefined)[]>>;
  readonly backends: ReadonlyMap<string, Backend>;
  readonly ranges: Partial<Record<RangeMap, StoredRanges>> | undefined;
}

/** Each `key` is a `backendId`. A backend enters the table before a map names it, and leaves it last. */
export interface PortMirror {
  /** Takes the name that the maps hold. False if that is none, as in an earlier layout. */
  adopt(key: string, backend: Backend, name: BackendName): boolean;
  /** Gives a backend its name, if it has none yet. */
  name(key: string, backend: Backend): BackendName;
  /** Afterwards the kernel has every name so far. */
  publish(): void;
  /** Comes after the backend's entry is written. */
  changed(key: string, backend: Backend): void;
  /** Comes before the backend's entry is deleted. */
  leaving(key: string): void;
  /** Catches up with the port's slots, source ranges and deleted backends. */
  follow(): void;
}

export interface ServiceMirror {
  /** Says where all frontends but port ranges can be read. */
  mirror(frontends: () => Iterable<StoredFrontend>): void;
  openPort(port: PortState): PortMirror;
  closePort(port: PortState): void;
  portPrepared(): void;
  /** Afterwards the kernel has the backends of every prepared port, so that a frontend may lead to one. */
  publishPorts(): void;
  /** Comes before a frontend that is new enters the map. */
  beforeFrontend(frontend: StoredFrontend): void;
  replaceFrontend(before: StoredFrontend | undefined, after: StoredFrontend | undefined): void;
  /** Takes all port ranges of one address and protocol. */
  setRanges(id: string, ranges: readonly RangeFrontend[]): void;
  /** Afterwards the kernel has everything. */
  settle(): void;
}

export interface RangeMirror {
  mirror(clusterIps: ReadonlyMap<string, ClusterIpUse>): void;
  replaceClusterIp(address: string, before: ClusterIpUse | undefined, after: ClusterIpUse | undefined): void;
  guard(on: boolean, cidrs: readonly string[]): void;
  /** Writes what has piled up, or with `all` everything. */
  settle(all: boolean): void;
}
