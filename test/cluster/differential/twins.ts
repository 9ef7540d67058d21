/** Two labs with the same addresses and one API server: kube-proxy runs one, and Fairlead the other. */

import { batches } from "../../../src/datapath/maps/table.ts";
import {
  externalRange,
  inPodRange,
  nodeAddress,
  onOutsideLink,
  onSecondLink,
  serviceRange,
} from "../../lab/addresses.ts";
import type { ApiServer } from "../../lab/api/server.ts";
import { cTool } from "../../lab/c-tool.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import { cnis, filterOnlyPodBridge, REPEATS, type Wiring } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { nodeObject } from "../../lab/objects/build.ts";
import { slowdown, until } from "../../lab/wait.ts";
import { type Dial, origins } from "./paths.ts";
import { backendHosts, TARGET_PORTS } from "./states.ts";

/** Each is "BACKEND:PORT sees CLIENT", "refused", "dropped", "passed on", "changed" or an errno's name. */
export type Outcomes = ReadonlySet<string>;

const FAILURES: Readonly<Record<string, string>> = {
  ECONNREFUSED: "refused",
  ETIMEDOUT: "dropped",
  ENETUNREACH: "passed on",
};

/** A node has several addresses, and which one masquerade takes is no part of a Service's meaning. */
const owners = new Map<string, string>(
  [
    ...Object.entries(backendHosts).map(([name, { addresses }]) => ({ name, addresses })),
    { name: "outside", addresses: onOutsideLink(2) },
    ...["node-a", "node-b"].flatMap((name, i) =>
      [inPodRange(i + 1, 0), inPodRange(i + 1, 1), onSecondLink(i + 1, 2)].map((addresses) => ({
        name,
        addresses,
      })),
    ),
  ].flatMap(({ name, addresses }) => Object.values(addresses).map((address) => [address, name] as const)),
);

/** With no type in the masks, neither the limit for each peer nor the overall one applies. */
const NO_ICMP_LIMITS = { "ipv4/icmp_ratemask": 0, "ipv6/icmp/ratemask": 0, "ipv6/icmp/ratelimit": 0 };

/** A lab with a server on each backend. */
export class Twin {
  private constructor(
    readonly lab: Lab,
    private readonly hosts: readonly Host[],
    private readonly sweep: string,
  ) {}

  static async prepare(lab: Lab, wiring: Wiring): Promise<Twin> {
    const [sweep] = await Promise.all([
      cTool(new URL("sweep.c", import.meta.url)),
      lab.nodeB.addPod("pod-b2"),
    ]);
    const pods = lab.nodes.flatMap((node) => [...node.pods]);
    const backends = [...pods, ...lab.nodes];
    const nodeA = wiring.uplink === "second" ? onSecondLink(1, 2) : nodeAddress(1);
    await Promise.all([
      ...[lab.router, ...backends].map((host) => host.sysctl(NO_ICMP_LIMITS)),
      lab.router.ip(...families.map(({ name }) => `route add ${serviceRange[name]} via ${nodeA[name]}`)),
      // From an uplink with no address, IPv6 masquerade may take the overlay's.
      wiring.addressOnLo &&
        wiring.uplink !== "second" &&
        lab.router.ip(
          ...lab.nodes.map(
            (node) => `route add ${inPodRange(node.index, 0).IPv6}/127 via ${node.addresses.IPv6}`,
          ),
        ),
      // So a packet that a node sends on as it is can be told from one that it drops.
      lab.router.nft(`table inet passed {
        chain prerouting {
          type filter hook prerouting priority filter;
          iifname != "wan" ip daddr { ${serviceRange.IPv4}, ${externalRange.IPv4} } reject with icmp net-unreachable
          iifname != "wan" ip6 daddr { ${serviceRange.IPv6}, ${externalRange.IPv6} } reject with icmpv6 no-route
        }
      }`),
      // The lab's firewall would hide what is passed on.
      ...lab.nodes.map((node) =>
        node.nft(`insert rule inet cni forward ip daddr { ${serviceRange.IPv4}, ${externalRange.IPv4} } accept
          insert rule inet cni forward ip6 daddr { ${serviceRange.IPv6}, ${externalRange.IPv6} } accept`),
      ),
      ...backends.map((host) => serve(host, sweep)),
    ]);
    return new Twin(lab, [...backends, lab.outside], sweep);
  }

  /** Dials each as many as `probes` times, until one probe fails. */
  probe(dials: readonly Dial[], probes: number, timeout: number): Promise<Map<Dial, Outcomes>> {
    return this.#run("dial", [...new Set(dials)], probes, timeout);
  }

  /**
   * Dials each exactly `probes` times, since a node's rule may block only some backends. The sockets are bound,
   * so that the node's rules see TCP with the frontend's address.
   */
  probeBound(dials: readonly Dial[], probes: number, timeout: number): Promise<Map<Dial, Outcomes>> {
    const lines = [...new Set(dials)].flatMap((dial) => Array<Dial>(probes).fill(dial));
    return this.#run("dial-bound", lines, 1, timeout);
  }

  /** All origins at once. */
  async #run(
    mode: string,
    dials: readonly Dial[],
    probes: number,
    timeout: number,
  ): Promise<Map<Dial, Outcomes>> {
    const seen = new Map(dials.map((dial) => [dial, new Set<string>()]));
    const from = async (host: Host) => {
      const own = dials.filter((dial) => dial.origin === host.name);
      if (own.length === 0) return;
      const input = own.map(({ protocol, address, port }) => `${protocol} ${address} ${port}\n`).join("");
      const output = await host
        .spawn([this.sweep, mode, `${probes}`, `${REPEATS}`, `${timeout * slowdown}`])
        .output(input);
      for (const line of output.trim().split("\n")) {
        const [index, word = "", client] = line.split(" ");
        const outcome = client ? `${word} sees ${owners.get(client) ?? client}` : (FAILURES[word] ?? word);
        seen.get(own[Number(index)] as Dial)?.add(outcome);
      }
    };
    await Promise.all(this.hosts.filter(({ name }) => origins.some((o) => o === name)).map(from));
    return seen;
  }
}

async function serve(host: Host, sweep: string): Promise<void> {
  const pairs = families.flatMap((family) =>
    TARGET_PORTS.flatMap((port) => [host.address(family), `${port}`]),
  );
  const server = host.spawn([sweep, "serve", host.name, ...pairs]);
  await until(`the server of ${host.name}`, () => {
    server.assertRunning(`The server of ${host.name}`);
    return server.stdout;
  });
}

/** Empties what Fairlead remembers of flows, besides conntrack. */
async function forgetFlows(node: Node): Promise<void> {
  const { udp_flows, udp_streams } = tablesOf(node);
  for (const { map } of [udp_flows, udp_streams]) {
    const size = map.info().keySize;
    for (const { count, keys } of batches(map)) {
      for (let i = 0; i < count; i++) map.delete(keys.subarray(i * size, (i + 1) * size));
    }
  }
  await node.nft("flush map inet fairlead udp_flows4; flush map inet fairlead udp_flows6");
}

export class Twins {
  private constructor(
    readonly kubeProxy: Twin,
    readonly fairlead: Twin,
    private readonly proxies: readonly KubeProxy[],
  ) {}

  static async start(api: ApiServer, wiring: Wiring): Promise<Twins> {
    const twin = async () => Twin.prepare(await Lab.start({ ...wiring, store: api, agents: false }), wiring);
    const [theirs, ours] = await Promise.all([twin(), twin()]);
    const translatingNodes = [...theirs.lab.nodes, ...ours.lab.nodes];
    if (wiring.uplink === "bridged")
      await Promise.all(translatingNodes.map((node) => filterOnlyPodBridge(node, wiring.cni ?? cnis[0])));
    const [proxies] = await Promise.all([
      Promise.all(theirs.lab.nodes.map((node) => KubeProxy.start(node, api))),
      ...ours.lab.nodes.map((node) => ours.lab.startAgent(node)),
    ]);
    // kube-proxy 1.34 may miss the zone that its Node has when it starts, and then reads it only once it changes.
    const nodes = theirs.lab.nodes.map(nodeObject);
    await api.apply(...nodes.map((node) => ({ ...node, metadata: { name: node.metadata.name } })));
    await api.apply(...nodes);
    return new Twins(theirs, ours, proxies);
  }

  /**
   * Waits for all four nodes, and has them forget their flows. Otherwise a UDP probe that drew the
   * port of an earlier one would go where that one went.
   */
  async sync(): Promise<void> {
    await Promise.all(this.proxies.map(({ node }) => node.run("conntrack", "--flush")));
    await Promise.all(this.fairlead.lab.nodes.map((node) => node.run("conntrack", "--flush")));
    await Promise.all(this.fairlead.lab.nodes.map(forgetFlows));
    await Promise.all([this.fairlead.lab.sync(), ...this.proxies.map((proxy) => proxy.sync())]);
  }

  async close(): Promise<void> {
    await Promise.all([this.kubeProxy.lab.close(), this.fairlead.lab.close()]);
  }
}
