import type { Tables } from "../../datapath/maps/tables.ts";
import { Fault } from "../../fault.ts";
import { canonical, canonicalCidr, contains, splitHostPort } from "../../model/address.ts";
import { shown } from "../../model/text.ts";
import { qualified } from "./names.ts";
import { ownerOf } from "./ports.ts";

export interface FilterFlags {
  readonly service?: string;
  readonly client?: string;
  readonly backend?: string;
}

type Subject = { readonly [K in keyof FilterFlags]-?: string | null };

function endpointTest(flag: string, text: string | undefined): (endpoint: string | null) => boolean {
  if (text === undefined) return () => true;
  const { host, port } = splitHostPort(text);
  const [address, cidr] = [canonical(host), canonicalCidr(text)];
  if ((address === undefined && cidr === undefined) || (port ?? 0) > 65535) {
    throw new Fault(
      `${flag}: ${shown(text)} is not an address. Write 10.244.1.5, 10.244.1.5:80 or 10.244.1.0/24.`,
    );
  }
  return (endpoint) => {
    if (endpoint === null) return false;
    const seen = splitHostPort(endpoint);
    return cidr
      ? contains(cidr, seen.host)
      : seen.host === address && (port === undefined || seen.port === port);
  };
}

export function filterFrom(flags: FilterFlags): (subject: Subject) => boolean {
  const service = flags.service === undefined ? undefined : qualified(flags.service);
  const client = endpointTest("--client", flags.client);
  const backend = endpointTest("--backend", flags.backend);
  return (subject) =>
    (service === undefined || subject.service === service) &&
    client(subject.client) &&
    backend(subject.backend);
}

/** A misspelt name would look like a Service with no traffic. It is no error, since the Service may be yet to come. */
export function unknownService(tables: Tables, { service }: FilterFlags): string[] {
  if (service === undefined) return [];
  for (const [, name] of tables.names.entries()) if (ownerOf(name) === qualified(service)) return [];
  return [`${shown(qualified(service))} is not in the maps. See \`fairlead services\` for those that are.`];
}
