import { styleText } from "node:util";
import { addressPort, families, type Pair, protocols } from "../../test/lab/family.ts";
import type { Host } from "../../test/lab/host.ts";
import type { Lab } from "../../test/lab/lab.ts";
import type { Result } from "../../test/lab/probe/types.ts";

interface Frontend {
  readonly kind: string;
  readonly addresses: Pair;
  readonly port: number;
  readonly backend: string;
  readonly mustSeeClient?: true;
}

interface Group {
  readonly title: string;
  readonly client: Host;
  readonly frontends: readonly Frontend[];
}

/** The frontends that examples/ declares, by who dials them. */
export function groups(lab: Lab): Group[] {
  const web = (kind: string, addresses: Pair, port: number) => ({ kind, addresses, port, backend: "pod-b" });
  const hostPort = (addresses: Pair) => ({ kind: "hostPort", addresses, port: 8000, backend: "pod-a" });
  const localhost = { IPv4: "127.0.0.1", IPv6: "::1" };
  const clusterIP = web("ClusterIP", { IPv4: "10.96.0.80", IPv6: "fd00:10:96::80" }, 80);
  const external = [
    web("NodePort", lab.nodeA.addresses, 30080),
    hostPort(lab.nodeA.addresses),
    web("externalIP", { IPv4: "203.0.113.10", IPv6: "2001:db8:113::10" }, 80),
    web("load balancer IP", { IPv4: "203.0.113.20", IPv6: "2001:db8:113::20" }, 80),
  ];
  return [
    {
      title: "From node-a's localhost",
      client: lab.nodeA,
      frontends: [web("NodePort", localhost, 30080), hostPort(localhost)],
    },
    { title: "From a pod on node-a", client: lab.client, frontends: [clusterIP, ...external] },
    { title: "From node-a", client: lab.nodeA, frontends: [clusterIP, ...external] },
    {
      title: "From outside",
      client: lab.outside,
      frontends: [web("NodePort", lab.nodeB.addresses, 30080), ...external],
    },
  ];
}

export function keptGroups({ outside, nodeA }: Lab): Group[] {
  const kept = { kind: "NodePort of node-a", addresses: nodeA.addresses, port: 30081, backend: "pod-b" };
  return [
    { title: "From outside, with keep", client: outside, frontends: [{ ...kept, mustSeeClient: true }] },
  ];
}

function paint(style: "bold" | "green" | "red", text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? styleText(style, text) : text;
}

function row(...[kind = "", dialled = "", tcp = "", udp = "", client = ""]: string[]): string {
  return `${kind.padEnd(25)}${dialled.padEnd(29)}${tcp.padEnd(7)} ${udp.padEnd(7)} ${client}`;
}

function cell(result: Result, expected: string): string {
  return result.backend === expected
    ? paint("green", expected.padEnd(7))
    : paint("red", `FAILED (${result.error ?? result.backend})`);
}

/** Dials every frontend, prints who answered, and adds to the count of connections. */
export async function showConnections(
  all: readonly Group[],
  total: { made: number; failed: number },
): Promise<void> {
  for (const { title, client, frontends } of all) {
    console.log(`\n${paint("bold", row(title, "dialled", "TCP", "UDP", "client seen"))}`);
    for (const { kind, addresses, port, backend, mustSeeClient } of frontends) {
      for (const family of families) {
        const address = addresses[family.name];
        const results = await Promise.all(
          protocols.map((protocol) => client.dial(address, port, { protocol })),
        );
        const seen = [...new Set(results.flatMap((result) => result.client ?? []))].join(", ");
        console.log(
          row(`  ${kind}`, addressPort(address, port), ...results.map((r) => cell(r, backend)), seen),
        );
        total.made += results.length;
        const hidden = mustSeeClient && seen !== client.address(family);
        total.failed += results.filter((result) => hidden || result.backend !== backend).length;
      }
    }
  }
}
