import { familyOf } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import { each } from "../../time-slices.ts";
import { audit } from "./audit.ts";
import { address as addressCodec } from "./codec.ts";
import { type AddressBounds, type ClusterIpUse, cidrKey, cidrOf, type Layout } from "./layout.ts";
import type { RangeMirror } from "./mirror.ts";
import { makeEqual } from "./node-maps.ts";
import type { Tables } from "./tables.ts";

const NO_BOUNDS: AddressBounds = { addr: "::", freeBits: Array(16).fill(0) };
const OFF: Layout["svc_bounds"][1] = { ipv4: NO_BOUNDS, ipv6: NO_BOUNDS };

/** The bytes of an address as the maps hold it. */
function bytesOf(addr: string): Buffer {
  const bytes = Buffer.alloc(addressCodec.size);
  addressCodec.write(bytes, 0, addr);
  return bytes;
}

/** The smallest bounds around some prefixes. */
class Bounds {
  #addr: string;
  #first: Buffer | undefined;
  readonly #freeBits: number[];

  constructor({ addr, freeBits }: AddressBounds) {
    this.#addr = addr;
    this.#first = addr === NO_BOUNDS.addr ? undefined : bytesOf(addr);
    this.#freeBits = [...freeBits];
  }

  get entry(): AddressBounds {
    return { addr: this.#addr, freeBits: [...this.#freeBits] };
  }

  /** `prefixLength` counts all 128 bits. */
  include(addr: string, prefixLength: number = 128): void {
    const bytes = bytesOf(addr);
    if (!this.#first) [this.#addr, this.#first] = [addr, bytes];
    for (const [i, byte] of bytes.entries()) {
      const hostBits = 0xff >> Math.min(8, Math.max(0, prefixLength - 8 * i));
      this.#freeBits[i] = (this.#freeBits[i] ?? 0) | hostBits | (byte ^ (this.#first[i] ?? 0));
    }
  }
}

/** The maps that say whose each address of the Service range is. An entry counts only once `publish` has put the bounds around it. */
export class ServiceRangeMaps {
  readonly #tables: Tables;
  readonly #mirror: RangeMirror;
  readonly #clusterIps = new Map<string, ClusterIpUse>();
  #cidrs: readonly string[] = [];
  /** The bounds only grow, which costs a few lookups at most. */
  readonly #bounds: Readonly<Record<Family, Bounds>>;

  constructor(tables: Tables, mirror: RangeMirror) {
    this.#tables = tables;
    this.#mirror = mirror;
    mirror.mirror(this.#clusterIps);
    const { ipv4, ipv6 } = tables.svc_bounds.get(0) ?? OFF;
    this.#bounds = { IPv4: new Bounds(ipv4), IPv6: new Bounds(ipv6) };
  }

  get clusterIps(): Iterable<string> {
    return this.#clusterIps.keys();
  }

  get cidrs(): readonly string[] {
    return this.#cidrs;
  }

  *adopt(): Generator<void> {
    yield* each(this.#tables.cluster_ips.track(), ([address, use]) => this.#remember(address, use));
    this.#cidrs = Array.from(this.#tables.svc_cidrs.entries(), ([key]) => cidrOf(key));
    this.#mirror.guard(!this.#tables.svc_bounds.holds(0, OFF), this.#cidrs);
  }

  audit(): Generator<void, number> {
    return audit(this.#tables.cluster_ips, this.#clusterIps);
  }

  setClusterIp(address: string, use: ClusterIpUse | undefined): void {
    if (use === this.#clusterIps.get(address)) return;
    if (use) {
      this.#tables.cluster_ips[this.#clusterIps.has(address) ? "set" : "add"](address, use);
      this.#remember(address, use);
    } else {
      this.#tables.cluster_ips.delete(address);
      this.#mirror.replaceClusterIp(address, this.#clusterIps.get(address), undefined);
      this.#clusterIps.delete(address);
    }
    this.#mirror.settle(false);
  }

  setCidrs(cidrs: readonly string[]): void {
    const keys = cidrs.map(cidrKey);
    for (const { addr, prefixLength } of keys) this.#bounds[familyOf(addr)].include(addr, prefixLength);
    makeEqual(
      this.#tables.svc_cidrs,
      keys.map((key) => [key, true] as const),
    );
    this.#cidrs = cidrs;
  }

  /** While off, no packet is stopped. */
  publish(on: boolean): void {
    const { IPv4, IPv6 } = this.#bounds;
    makeEqual(this.#tables.svc_bounds, [[0, on ? { ipv4: IPv4.entry, ipv6: IPv6.entry } : OFF]]);
    this.#mirror.guard(on, this.#cidrs);
    this.#mirror.settle(true);
  }

  #remember(address: string, use: ClusterIpUse): void {
    this.#mirror.replaceClusterIp(address, this.#clusterIps.get(address), use);
    this.#clusterIps.set(address, use);
    if (use === "served") this.#bounds[familyOf(address)].include(address);
  }
}
