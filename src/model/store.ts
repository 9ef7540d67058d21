import { isDeepStrictEqual } from "node:util";
import { portRangesOf } from "./port-ranges.ts";
import type { Kind, NodeAddressesRecord, Records, ServiceRecord, SliceRecord } from "./records.ts";

export type Change = {
  [K in Kind]: { kind: K; key: string; before: Records[K] | undefined; after: Records[K] | undefined };
}[Kind];

/** The latest record of every object. Sources write it, and it tells its listeners what changed. */
export class Store {
  readonly #records: { [K in Kind]: Map<string, Records[K]> } = {
    Service: new Map(),
    EndpointSlice: new Map(),
    Pod: new Map(),
    Node: new Map(),
    NodeAddresses: new Map(),
    NodeSummary: new Map(),
    ServiceCIDR: new Map(),
  };
  readonly #slicesByService = new Map<string, SliceRecord[]>();
  readonly #withPortRanges = new Set<string>();
  /** Of those, the ones with an address that could be a Node's. */
  readonly #withExternalRanges = new Set<string>();
  readonly #wanted = new Set<Kind>();
  readonly #wantListeners: (() => void)[] = [];
  /** How many Nodes have each address. */
  readonly #nodeAddresses = new Map<string, number>();
  readonly #listed = new Set<Kind>();
  readonly #changeListeners: ((change: Change) => void)[];
  readonly #listListeners: ((kind: Kind) => void)[] = [];

  constructor(onChange: (change: Change) => void = () => {}) {
    this.#changeListeners = [onChange];
  }

  onChange(listener: (change: Change) => void): void {
    this.#changeListeners.push(listener);
  }

  /** Hears when `isListed` becomes true. */
  onListed(listener: (kind: Kind) => void): void {
    this.#listListeners.push(listener);
  }

  /** Whether a complete list of the kind has come. */
  isListed(kind: Kind): boolean {
    return this.#listed.has(kind);
  }

  /** The keys of the Services that have any. */
  get withPortRanges(): ReadonlySet<string> {
    return this.#withPortRanges;
  }

  /** For a kind that is dear to follow: whether the source is to do so. */
  isWanted(kind: Kind): boolean {
    return this.#wanted.has(kind);
  }

  want(kind: Kind, wanted: boolean): void {
    if (wanted === this.isWanted(kind)) return;
    this.#wanted[wanted ? "add" : "delete"](kind);
    for (const listener of this.#wantListeners) listener();
  }

  onWanted(listener: () => void): void {
    this.#wantListeners.push(listener);
  }

  /** Undefined if no Node that is known has it, and not all are known. */
  isNodeAddress(address: string): boolean | undefined {
    return this.#nodeAddresses.has(address) || (this.isListed("NodeAddresses") ? false : undefined);
  }

  all<K extends Kind>(kind: K): ReadonlyMap<string, Records[K]> {
    return this.#records[kind];
  }

  slicesOf(service: string): readonly SliceRecord[] {
    return this.#slicesByService.get(service) ?? [];
  }

  /** Undefined removes the record. A record that equals the stored one changes nothing. */
  set<K extends Kind>(kind: K, key: string, after: Records[K] | undefined): void {
    const records = this.#records[kind];
    const before = records.get(key);
    if (isDeepStrictEqual(before, after)) return;
    if (after === undefined) records.delete(key);
    else records.set(key, after);
    const change = { kind, key, before, after } as Change;
    if (change.kind === "EndpointSlice") this.#index(change.before, change.after);
    if (change.kind === "NodeAddresses") this.#countAddresses(change.before, change.after);
    if (change.kind === "Service") this.#indexService(key, change.after);
    for (const listener of this.#changeListeners) listener(change);
  }

  /** Removes the records of a kind that a complete list did not name. */
  retain(kind: Kind, keys: ReadonlySet<string>): void {
    for (const key of this.#records[kind].keys()) {
      if (!keys.has(key)) this.set(kind, key, undefined);
    }
    if (this.#listed.has(kind)) return;
    this.#listed.add(kind);
    for (const listener of this.#listListeners) listener(kind);
  }

  /** For a kind that is no longer followed. */
  forget(kind: Kind): void {
    this.#listed.delete(kind);
    for (const key of this.#records[kind].keys()) this.set(kind, key, undefined);
  }

  #indexService(key: string, service: ServiceRecord | undefined): void {
    const ranges = service !== undefined && portRangesOf(service).ranges.length > 0;
    const external = ranges && service.externalIPs.length + service.loadBalancerIPs.length > 0;
    this.#withPortRanges[ranges ? "add" : "delete"](key);
    this.#withExternalRanges[external ? "add" : "delete"](key);
    this.want("NodeAddresses", this.#withExternalRanges.size > 0);
  }

  #countAddresses(before: NodeAddressesRecord | undefined, after: NodeAddressesRecord | undefined): void {
    const counts = this.#nodeAddresses;
    for (const address of after?.addresses ?? []) counts.set(address, (counts.get(address) ?? 0) + 1);
    for (const address of before?.addresses ?? []) {
      if (counts.get(address) === 1) counts.delete(address);
      else counts.set(address, (counts.get(address) ?? 0) - 1);
    }
  }

  #index(before: SliceRecord | undefined, after: SliceRecord | undefined): void {
    if (before) {
      const rest = this.slicesOf(before.service).filter((slice) => slice !== before);
      if (rest.length > 0) this.#slicesByService.set(before.service, rest);
      else this.#slicesByService.delete(before.service);
    }
    if (after) this.#slicesByService.set(after.service, this.slicesOf(after.service).concat(after));
  }
}
