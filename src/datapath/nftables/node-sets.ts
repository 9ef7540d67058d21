/** The table's elements for the node's addresses, devices and listeners. */

import { canonical, FAMILIES, familyOf, inFamily, isLoopback, UNSPECIFIED } from "../../model/address.ts";
import type { Family } from "../../model/records.ts";
import type { Native } from "../../native.ts";
import { type NodePlan, nodePortCidrs } from "../../plan/node.ts";
import { cidrOf } from "../maps/layout.ts";
import type { Tables } from "../maps/tables.ts";
import { outermost, PROTOCOL_NUMBERS } from "./fields.ts";
import type { Element } from "./set.ts";
import { type FamilySets, SETS } from "./sets.ts";
import { DROP_REASONS } from "./tag.ts";

/** `nft` lists a name between quotes, and escapes nothing. */
const LISTABLE_NAME = /^[^"\\*]+$/;

/** For a set whose key is a source and a destination. `as` says which of the two the CIDRs are. */
export function pathElements(
  sets: FamilySets,
  as: "source" | "destination" | "both",
  cidrs: readonly string[],
): Element[] {
  return FAMILIES.flatMap((family: Family) => {
    const any = `${UNSPECIFIED[family]}/0`;
    return outermost(inFamily(cidrs, family), family).map(
      (cidr): Element => [sets[family], as === "destination" ? any : cidr, as === "source" ? any : cidr],
    );
  });
}

/** Where SCTP that is refused is sent to. */
function refusalElements({ addresses }: NodePlan): Element[] {
  return FAMILIES.flatMap((family) => {
    const address = inFamily([...addresses.keys()], family).find((each) => !isLoopback(each));
    const ids = [DROP_REASONS.no_backend, DROP_REASONS.undeclared_port];
    return address ? ids.map((id): Element => [SETS.backends[family], id, address, 0]) : [];
  });
}

/** What depends on the Node is read from the maps, which keep an earlier run's entries until that is known. */
export function nodeElements(
  tables: Tables,
  plan: NodePlan,
  { nodePortAddresses, keepEntries }: { nodePortAddresses: readonly string[]; keepEntries: boolean },
): Element[] {
  const withNodePorts = [...tables.addresses.entries()].flatMap(([address, uses]) =>
    uses.nodePorts ? address : [],
  );
  const podCidrs = Array.from(tables.pod_cidrs.entries(), ([key]) => cidrOf(key));
  const roles = new Map(
    Array.from(keepEntries ? tables.devices.entries() : [], ([index, { role }]) => [index, role]),
  );
  const uplinks = plan.devices.filter(
    ({ link, entry }) => (roles.get(link.index) ?? entry.role) === "uplink" && LISTABLE_NAME.test(link.name),
  );
  return [
    ...pathElements(SETS.nodePortAddresses, "destination", nodePortCidrs(nodePortAddresses, withNodePorts)),
    ...pathElements(SETS.podCidrs, "source", podCidrs),
    ...pathElements(SETS.bridgeSubnets, "both", plan.bridgeSubnets),
    ...refusalElements(plan),
    ...uplinks.map(({ link }): Element => [SETS.uplinks, link.name]),
  ];
}

/** The host processes that listen on exactly a loopback address or a ClusterIP. No rule in OUTPUT can see them. */
export function listenerElements(native: Native, { frontends }: Tables): Element[] {
  const elements = new Map<string, Element>();
  for (const protocol of ["tcp", "udp"] as const) {
    for (const { addr: written, port } of native.listeners(protocol)) {
      const addr = canonical(written) ?? written;
      if (addr === UNSPECIFIED[familyOf(addr)]) continue;
      if (
        !isLoopback(addr) &&
        frontends.get({ addr, port, protocol, match: "address" })?.kind !== "cluster_ip"
      )
        continue;
      elements.set(`${addr} ${port} ${protocol}`, [
        SETS.listeners[familyOf(addr)],
        addr,
        PROTOCOL_NUMBERS[protocol],
        port,
      ]);
    }
  }
  return [...elements.values()];
}
