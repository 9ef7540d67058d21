import {
  type BackendEntry,
  cidrOfRange,
  type FrontendEntry,
  type ServiceEntry,
} from "../../datapath/maps/layout.ts";
import { rangesIn } from "../../datapath/maps/port-blocks.ts";
import { RANGE_MAPS } from "../../datapath/maps/stored-ranges.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { Fault } from "../../fault.ts";
import { withPort } from "../../model/address.ts";
import { objectKey } from "../../model/records.ts";
import { shown } from "../../model/text.ts";
import {
  type Backend,
  backendId,
  type Frontend,
  type FrontendKey,
  type FrontendKind,
  type PortName,
} from "../../plan/plan.ts";
import { showSpan } from "../../plan/port-spans.ts";
import { qualified } from "./names.ts";

export type StoredFrontend = Frontend & FrontendEntry;

/** One port of a Service, or one hostPort, as the maps hold it. */
export interface Port {
  readonly id: number;
  readonly name: PortName;
  readonly entry: ServiceEntry | undefined;
  readonly frontends: StoredFrontend[];
  readonly backends: (Backend & BackendEntry)[];
  readonly ranges: string[];
  readonly externalRanges: string[];
}

export const KIND_NAMES: Readonly<Record<FrontendKind, string>> = {
  cluster_ip: "ClusterIP",
  node_port: "NodePort",
  load_balancer: "load balancer IP",
  external_ip: "externalIP",
  host_port: "hostPort",
};

export function ownerOf(name: PortName): string {
  return objectKey(name.namespace, name.name);
}

export function showFrontend({
  addr,
  port,
  protocol,
  spans,
}: Pick<Frontend, keyof FrontendKey | "spans">): string {
  return `${withPort(addr, spans?.map(showSpan).join() ?? port)}/${protocol}`;
}

/** A backend of port ranges has no port of its own. */
export function showBackend({ addr, port }: Backend): string {
  return withPort(addr, port || "*");
}

const compare = new Intl.Collator("en", { numeric: true }).compare;

export function readPorts(tables: Tables, wanted: (name: PortName, id: number) => boolean): Port[] {
  const ports = new Map<number, Port>();
  for (const [id, name] of tables.names.entries()) {
    if (wanted(name, id))
      ports.set(id, {
        id,
        name,
        entry: tables.services.get(id),
        frontends: [],
        backends: [],
        ranges: [],
        externalRanges: [],
      });
  }
  for (const [key, entry] of tables.frontends.entries())
    ports.get(entry.service)?.frontends.push({ ...key, ...entry });
  for (const ranges of rangesIn(tables.port_ranges.entries()))
    ports.get(ranges.service)?.frontends.push(ranges);
  for (const [{ service, endpoint }, entry] of tables.backends.entries()) {
    ports.get(service)?.backends.push({ ...endpoint, ...entry });
  }
  for (const [map, field] of RANGE_MAPS)
    for (const [key] of tables[map].entries()) ports.get(key.service)?.[field].push(cidrOfRange(key));
  const kinds = Object.keys(KIND_NAMES);
  for (const port of ports.values()) {
    port.frontends.sort((a, b) => kinds.indexOf(a.kind) - kinds.indexOf(b.kind) || compare(a.addr, b.addr));
    port.backends.sort((a, b) => compare(backendId(a), backendId(b)));
  }
  const order = ({ name }: Port): string =>
    `${ownerOf(name)} ${name.ipVersion} ${name.protocol} ${name.port}`;
  return [...ports.values()].sort((a, b) => compare(order(a), order(b)));
}

/** Looks each id up once. A direct flow has none, and a flow may outlive its Service. */
export function ownerNames(tables: Tables): (service: number) => string | null {
  const known = new Map<number, string>();
  return (service) => {
    const name = known.has(service) ? undefined : tables.names.get(service);
    if (name) known.set(service, ownerOf(name));
    return known.get(service) ?? null;
  };
}

export function portsNamed(tables: Tables, name: string): Port[] {
  const ports = readPorts(tables, (each) => ownerOf(each) === qualified(name));
  if (ports.length > 0) return ports;
  throw new Fault(
    `${shown(qualified(name))} is not in the maps. Headless and ExternalName Services never are. See \`fairlead services\` for those that are.`,
  );
}
