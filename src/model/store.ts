import { isDeepStrictEqual } from "node:util";
import type { Kind, Records, SliceRecord } from "./records.ts";

export type Change = {
  [K in Kind]: { kind: K; key: string; before: Records[K] | undefined; after: Records[K] | undefined };
}[Kind];

/** The latest record of every object. Sources write it, and it tells one listener what changed. */
export class Store {
  readonly #records: { [K in Kind]: Map<string, Records[K]> } = {
    Service: new Map(),
    EndpointSlice: new Map(),
    Pod: new Map(),
    Node: new Map(),
  };
  readonly #slicesByService = new Map<string, SliceRecord[]>();
  readonly #onChange: (change: Change) => void;

  constructor(onChange: (change: Change) => void = () => {}) {
    this.#onChange = onChange;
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
    this.#onChange(change);
  }

  /** Removes the records of a kind that a complete list did not name. */
  retain(kind: Kind, keys: ReadonlySet<string>): void {
    for (const key of this.#records[kind].keys()) {
      if (!keys.has(key)) this.set(kind, key, undefined);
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
