import { expect } from "vitest";
import { renewRequest } from "../../../src/features/traffic/request.ts";
import type { Family, Protocol } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { slowdown } from "../../lab/wait.ts";

/** Nothing listens on the first, and a pod that is `silenced` drops what comes to the second, and rejects the third by ICMP. */
export const [CLOSED_PORT, SILENT_PORT, REJECTED_PORT] = [7001, 7002, 7003];
/** The lab's server adds this many bytes to each datagram that it echoes, and to each connection. */
export const ANSWER_BYTES = 160;

export async function silence(host: Host): Promise<void> {
  await host.sysctl({ "ipv4/icmp_ratemask": 0, "ipv6/icmp/ratelimit": 0 });
  await host.nft(
    `table inet silent {\nchain input {\ntype filter hook input priority 0\nth dport ${SILENT_PORT} drop\nth dport ${REJECTED_PORT} reject\n}\n}`,
  );
}

/** One port's samples on node-a that are not zero, by their last word: connections, refused, sent, count and so on. */
export async function samplesOf(lab: Lab, { name }: Service, protocol: Protocol, family: Family) {
  // A request has the agent sweep more often.
  renewRequest(tablesOf(lab.nodeA), 2);
  const samples = [...(await lab.agent(lab.nodeA).metrics())].flatMap(([series, value]) => {
    const isOurs = [
      `service="${name}"`,
      `protocol="${protocol.toLowerCase()}"`,
      `ip_family="${family.name}"`,
    ].every((label) => series.includes(label));
    const [, word] =
      /(?:reason|direction)="(\w+)"/.exec(series) ?? /_(connections|count)(?:_total)?\{/.exec(series) ?? [];
    return isOurs && word && value !== 0 ? [[word === "count" ? "handshakes" : word, value] as const] : [];
  });
  return Object.fromEntries(samples);
}

export function expectSamples(
  lab: Lab,
  service: Service,
  protocol: Protocol,
  family: Family,
  wanted: object,
  message?: string,
) {
  return expect
    .poll(() => samplesOf(lab, service, protocol, family), {
      timeout: 15_000 * slowdown,
      interval: 300,
      message,
    })
    .toEqual(wanted);
}
