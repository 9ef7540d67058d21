/** The agent's lease on the node. bpf/lb/lease.h and nftables/yield-rules.ts act once it has lapsed. */
import { now, SECOND } from "../clock.ts";
import { familyOf, UNSPECIFIED } from "../model/address.ts";
import type { Native } from "../native.ts";
import type { Nftables, NftCommand } from "../native-nftables.ts";
import { dnatEntries } from "./conntrack/entries.ts";
import { servicesAt, servingBackend } from "./conntrack/owners.ts";
import type { Endpoint } from "./maps/layout.ts";
import type { Tables } from "./maps/tables.ts";
import { readElements } from "./nftables/read.ts";
import type { Element, NftSet } from "./nftables/set.ts";
import { SETS, TABLE } from "./nftables/sets.ts";
import type { NftTable } from "./nftables/table.ts";

const LEASE_NS = 30n * SECOND;
const PROXY_HEALTH: Endpoint = { addr: "127.0.0.1", port: 10256 };
const YIELD_SETS = [SETS.deferring, SETS.yielding];

function elementsOf(nftables: Nftables, set: NftSet): Element[] {
  return readElements(nftables, set).map(({ values }) => [set, ...values]);
}

export function defersToKubeProxy(nftables: Nftables): boolean {
  return elementsOf(nftables, SETS.deferring).length > 0;
}

export class Lease {
  readonly #native: Native;
  readonly #tables: Tables;
  readonly #nftables: Nftables;
  readonly #proxyMetrics: Endpoint;

  constructor(
    native: Native,
    tables: Tables,
    table: NftTable,
    { host, port }: { host: string; port: number },
  ) {
    this.#native = native;
    this.#tables = tables;
    this.#nftables = table.nftables;
    // Until the lease is renewed the maps may be stale, so a table that is written anew must go on deferring.
    table.include(() => YIELD_SETS.flatMap((set) => elementsOf(table.nftables, set)));
    this.#proxyMetrics = { addr: host === UNSPECIFIED[familyOf(host)] ? PROXY_HEALTH.addr : host, port };
    // Only new maps get a lease at once. An agent that keeps starting and failing must not hold the node.
    if (!tables.lease.get(0)?.proxyHealth.port) this.#write();
  }

  /** Call it whenever the maps are up to date. Returns true if that has taken the node back from kube-proxy. */
  renew(): boolean {
    this.#write();
    const deferred = defersToKubeProxy(this.#nftables);
    if (deferred) {
      const flushes = YIELD_SETS.map(({ name }): NftCommand => ({ op: "flush set", set: name }));
      this.#nftables.commit(TABLE, flushes);
      this.#endDeferredUdp();
    }
    return deferred;
  }

  /** Past the table's count of writes, which should stand still on an idle node. */
  #write(): void {
    const { lease } = this.#tables;
    const listeners = { proxyHealth: PROXY_HEALTH, proxyMetrics: this.#proxyMetrics };
    lease.map.update(
      ...lease.encode(0, { nextLook: now() + LEASE_NS, proxySince: 0n, deferring: false, ...listeners }),
    );
  }

  /** A flow that kube-proxy has sent to one backend, in the zone of another, would not move when its own stops. */
  #endDeferredUdp(): void {
    const conntrack = this.#native.openConntrack();
    try {
      for (const { original, reply } of dnatEntries(conntrack, { protocol: "udp" })) {
        const services = original.zone && !reply.zone ? servicesAt(this.#tables, original) : [];
        const backend = servingBackend(this.#tables, services, { addr: reply.src, port: reply.sport });
        if (services.length > 0 && backend?.entry.zone !== original.zone) conntrack.delete(original);
      }
    } finally {
      conntrack.close();
    }
  }
}
