/** Conntrack knows a flow only by its addresses. These functions find its Service and backend in the maps. */
import { familyOf, isLoopback, UNSPECIFIED } from "../../model/address.ts";
import type { CtTuple } from "../../native-conntrack.ts";
import type { FrontendKey } from "../../plan/plan.ts";
import type { BackendEntry, BackendKey, Endpoint } from "../maps/layout.ts";
import type { Tables } from "../maps/tables.ts";

/** The bits of an address, a protocol and a port. */
const WHOLE_PORT_BLOCK_KEY = 128 + 8 + 16;

export interface StoredBackend {
  readonly key: BackendKey;
  readonly entry: BackendEntry;
}

export function isOnNode({ addresses }: Tables, addr: string): boolean {
  return isLoopback(addr) || addresses.get(addr) !== undefined;
}

/** The services of all frontends that the packets match. An open flow may belong to one that is shadowed by now. */
export function servicesAt(tables: Tables, { dst: addr, dport: port, protocol }: CtTuple): number[] {
  const at = (addr: string, match: FrontendKey["match"]): number | undefined =>
    tables.frontends.get({ addr, port, protocol, match })?.service;
  const any = UNSPECIFIED[familyOf(addr)];
  const block = { prefixLength: WHOLE_PORT_BLOCK_KEY, addr, protocol, portBytes: [port >> 8, port & 0xff] };
  return [
    at(addr, "address"),
    ...(isOnNode(tables, addr) ? [at(addr, "host_port"), at(any, "node_port"), at(any, "host_port")] : []),
    tables.port_ranges.get(block)?.frontend.service,
  ].filter((service) => service !== undefined);
}

/** The first of the services that has this backend, unless it is down. One of port ranges has no port. */
export function servingBackend(
  { backends }: Tables,
  services: readonly number[],
  { addr, port }: Endpoint,
): StoredBackend | undefined {
  for (const service of services) {
    for (const endpoint of [
      { addr, port },
      { addr, port: 0 },
    ]) {
      const entry = backends.get({ service, endpoint });
      if (entry && entry.state !== "down") return { key: { service, endpoint }, entry };
    }
  }
  return undefined;
}
