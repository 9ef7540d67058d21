import { defaultDevices } from "../../datapath/default-routes.ts";
import { isOldMacvlan } from "../../datapath/state/old-wiring.ts";
import type { Link, LinkAddress, Native } from "../../native.ts";
import { isVirtualCable, type Network } from "../../plan/devices.ts";

/** The node's devices and addresses. After a netlink event, only the device that it names is read again. */
export class NetworkCache {
  readonly #native: Native;
  readonly #isFiltered: (index: number) => boolean;
  readonly #filtered = new Set<number>();
  #links = new Map<number, Link>();
  #addresses: LinkAddress[] = [];

  constructor(native: Native, isFiltered: (index: number) => boolean) {
    this.#isFiltered = isFiltered;
    this.#native = native;
  }

  get network(): Network {
    return {
      links: [...this.#links.values()].filter((link) => !isOldMacvlan(link)),
      addresses: this.#addresses,
      filtered: this.#filtered,
      defaultDevices: defaultDevices(this.#native),
    };
  }

  *readAll(): Generator<void> {
    this.#links = new Map(this.#native.links().map((link) => [link.index, link]));
    this.#addresses = this.#native.addresses();
    this.#filtered.clear();
    for (const link of this.#links.values()) yield this.#readFilters(link);
  }

  *read(indexes: ReadonlySet<number>): Generator<void> {
    const addresses = this.#addresses.filter(({ index }) => !indexes.has(index));
    for (const index of indexes) {
      const [link] = this.#native.links(index);
      if (link) this.#links.set(index, link);
      else this.#links.delete(index);
      this.#filtered.delete(index);
      if (link) this.#readFilters(link);
      for (const address of this.#native.addresses(index)) addresses.push(address);
      yield;
    }
    this.#addresses = addresses;
  }

  #readFilters(link: Link): void {
    if (isVirtualCable(link) && this.#isFiltered(link.index)) this.#filtered.add(link.index);
  }
}
