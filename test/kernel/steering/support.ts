import { expect } from "vitest";
import { readPorts } from "../../../src/commands/shared/ports.ts";
import { sharesOf } from "../../../src/commands/shared/shares.ts";
import { type Family, ipv4, type Protocol } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { slowdown } from "../../lab/wait.ts";

/** The share of each host on node-a, in percent, of the Service's first port. */
export function percentsOf(lab: Lab, web: Service, hosts: readonly Host[], family: Family = ipv4): number[] {
  const tables = tablesOf(lab.nodeA);
  const [port] = readPorts(
    tables,
    ({ name, ipVersion }) => name === web.name && `IPv${ipVersion}` === family.name,
  );
  const shareOf = port && sharesOf(tables, port, "cluster");
  return hosts.map((host) => {
    const backend = port?.backends.find(({ addr }) => addr === host.address(family));
    return Math.round(100 * ((backend && shareOf?.(backend)) ?? 0));
  });
}

export const soon = <T>(read: () => T, seconds = 5) =>
  expect.poll(read, { timeout: 1000 * seconds * slowdown });

/** A port that comes again would be an open UDP flow. */
let nextPort = 2000;

/** How often each backend answers, or each error comes. */
export async function tally(from: Host, address: string, times: number, protocol: Protocol = "TCP") {
  const counts: Record<string, number> = {};
  for (let i = 0; i < times; i++) {
    const { backend, error } = await from.dial(address, 80, {
      protocol,
      ...(protocol === "UDP" && { bindPort: nextPort++ }),
    });
    counts[backend ?? error] = (counts[backend ?? error] ?? 0) + 1;
  }
  return counts;
}
