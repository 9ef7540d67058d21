import { join } from "node:path";
import { loadNative } from "../../../src/native.ts";
import { KeyFile } from "../../lab/cluster-key.ts";
import { families, protocols } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Node } from "../../lab/network/node.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { until } from "../../lab/wait.ts";
import { addRules } from "../sharing/support.ts";

export const KEEP = { "fairlead/client-address": "keep" };
export const MAGLEV = { "fairlead/algorithm": "maglev" };

export const withKey = (...flags: string[]) => ({ flags: [new KeyFile().flag, ...flags] });

/** A Service that keeps its clients, with every kind of external frontend. */
export const kept = (lab: Lab, backend: Host, options: ServiceOptions = {}) =>
  lab.service({
    type: "LoadBalancer",
    externalIPs: true,
    annotations: KEEP,
    backends: [backend],
    ...options,
  });

let port = 40000;
/** A client's port that no earlier test has had. */
export const newPort = () => port++;

/** Dials every external frontend of a Service on each backend. Gives a line for each answer that hides the client. */
export async function hiddenClients(
  lab: Lab,
  backends: readonly Host[] = [lab.podOnA, lab.podOnB, lab.nodeA, lab.nodeB],
): Promise<string[]> {
  const faults: string[] = [];
  for (const backend of backends) {
    const web = await kept(lab, backend);
    for (const path of servicePaths.filter(({ origin }) => origin === "outside")) {
      const dials = families.flatMap((family) =>
        protocols.map(async (protocol) => {
          const [[peer, peerPort], clientPort] = [path.to(lab, web, family), newPort()];
          const answer = await lab.outside.dial(peer, peerPort, { protocol, bindPort: clientPort });
          const wanted = {
            backend: backend.name,
            client: lab.outside.address(family),
            clientPort,
            peer,
            peerPort,
          };
          if (Object.entries(wanted).some(([field, value]) => answer[field as keyof typeof wanted] !== value))
            faults.push(
              `${path.name} to ${backend.name}, ${family.name} ${protocol}: ${JSON.stringify(answer)}`,
            );
        }),
      );
      await Promise.all(dials);
    }
  }
  return faults;
}

/** Waits until the agents take connections that have moved. */
export async function untilMovesOn({ nodes }: Pick<Lab, "nodes">): Promise<void> {
  const takes = (node: Node) =>
    loadNative().openMap(join(node.bpffs, "fairlead/maps/fl_moves_on")).lookup(Buffer.alloc(4))?.[0];
  await until("pick-up", () => nodes.every(takes));
}

/** As a full table or an operator may. */
export async function forgetFlows(node: Node): Promise<void> {
  await node.run("conntrack", "--flush");
}

/** nftables matches for a note, and for its receipt. */
export const NOTES = ["tcp flags == 0x0", "udp length 4"];

/** Has the router drop what matches, from node-a and from node-b, until the test ends. The nodes must share no overlay. */
export function lose(lab: Lab, fromA: readonly string[], fromB: readonly string[] = []): Promise<void> {
  const chain = ({ name, index }: Node, matches: readonly string[]) =>
    `chain from${index} {\ntype filter hook ingress device "${name}" priority 0\n${matches.map((match) => `${match} drop\n`).join("")}}`;
  return addRules(lab.router, "netdev loss", `${chain(lab.nodeA, fromA)}\n${chain(lab.nodeB, fromB)}`);
}
