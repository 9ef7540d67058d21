/** SCTP with real sockets, which only the guests' kernels have. */
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { Cluster, pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { cliJson } from "../../lab/cli.ts";
import { families, ipv4 } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import { allowXdp } from "../../lab/network/network.ts";
import { type ServiceOptions, TARGET_PORT } from "../../lab/objects/service.ts";
import { hostPortPaths, type Path, servicePaths } from "../../lab/table.ts";
import { associate, dialSctp, serveSctp } from "./sctp.ts";

const SCTP: ServiceOptions = { ports: [{ port: 80, protocol: "SCTP" }], serve: false };

const backendsOf = (lab: Lab) => [lab.podOnA, lab.podOnB, lab.nodeA, lab.nodeB];
const hostsOf = (lab: Lab) => [...backendsOf(lab), lab.client, lab.outside];

async function faults<T>(lab: Lab, paths: readonly Path<T>[], target: T, backend: Host): Promise<string[]> {
  const found: string[] = [];
  for (const path of paths) {
    for (const family of families) {
      const answer = await dialSctp(path.from(lab), ...path.to(lab, target, family));
      if (answer !== backend.name) found.push(`${path.name} to ${backend.name}, ${family.name}: ${answer}`);
    }
  }
  return found;
}

async function checksumErrors(lab: Lab): Promise<number[]> {
  const counters = await Promise.all(hostsOf(lab).map((host) => host.run("cat", "/proc/net/sctp/snmp")));
  return counters.map((text) => Number(/SctpChecksumErrors\s+(\d+)/.exec(text)?.[1]));
}

function servesSctp(cluster: Cluster, isFairlead: boolean): void {
  const paths = servicePaths.filter(({ origin }) => isFairlead || origin !== "localhost");
  beforeAll(() => Promise.all(backendsOf(cluster.lab).map((host) => serveSctp(host))));

  it("serves every path to every place", async () => {
    const { lab } = cluster;
    const found: string[] = [];
    for (const backend of backendsOf(lab))
      found.push(
        ...(await faults(lab, paths, await cluster.service({ ...SCTP, backends: [backend] }), backend)),
      );
    expect(found).toEqual([]);
  });

  it("follows traffic policies, and keeps the client's address under Local", async () => {
    const { lab } = cluster;
    const backends = [lab.podOnA, lab.podOnB];
    const local = { externalTrafficPolicy: "Local", internalTrafficPolicy: "Local" };
    const web = await cluster.service({ ...SCTP, ...local, backends });
    for (const family of [...families, ...families, ...families]) {
      expect(await dialSctp(lab.client, web.clusterIP(family), 80)).toBe("pod-a");
      const association = await associate(lab.outside, lab.nodeB.address(family), web.nodePort);
      expect(association).toMatchObject({ backend: "pod-b", client: lab.outside.address(family) });
      await association.close();
    }
  });

  it("keeps a client on one backend with affinity, and spreads it without", async () => {
    const { lab } = cluster;
    const backends = [lab.podOnA, lab.podOnB];
    for (const [sessionAffinity, wanted] of [
      ["ClientIP", 1],
      ["None", 2],
    ] as const) {
      const web = await cluster.service({ ...SCTP, sessionAffinity, backends });
      for (const family of families) {
        const seen = new Set();
        for (let i = 0; i < 20; i++) seen.add(await dialSctp(lab.client, web.clusterIP(family), 80));
        expect(backends.filter(({ name }) => seen.delete(name))).toHaveLength(wanted);
        expect([...seen]).toEqual([]);
      }
    }
  });

  it("drops a client outside the source ranges", async () => {
    const { lab } = cluster;
    const loadBalancerSourceRanges = families.map(
      (family) => `${lab.outside.address(family)}/${family.bits}`,
    );
    const web = await cluster.service({ ...SCTP, loadBalancerSourceRanges, backends: [lab.podOnB] });
    const from = (host: Host) =>
      Promise.all(families.map((family) => dialSctp(host, web.loadBalancerIP(family), 80)));
    expect(await from(lab.outside)).toEqual(["pod-b", "pod-b"]);
    expect(await from(lab.client)).toEqual(["ETIMEDOUT", "ETIMEDOUT"]);
  });

  it("lets one source port reach a backend both directly and through a Service", async () => {
    const { lab } = cluster;
    for (const [i, backend] of [lab.podOnA, lab.podOnB].entries()) {
      const web = await cluster.service({ ...SCTP, backends: [backend] });
      const direct = await associate(lab.client, backend.address(ipv4), TARGET_PORT, 2905 + i);
      const served = await associate(lab.client, web.clusterIP(ipv4), 80, 2905 + i);
      expect([await direct.echo(), await served.echo(), await direct.echo()]).toEqual(["ok", "ok", "ok"]);
      await Promise.all([direct.close(), served.close()]);
    }
  });
}

/** Sizes on both sides of the overlay's MTU and the links', many chunks in a packet, and many packets in a batch. */
const BURSTS = [[1], [1380], [1420], [1452], [2000], [300, 40], [60_000]] as const;

async function firstFailedBurst(host: Host, address: string, port: number): Promise<string | undefined> {
  const association = await associate(host, address, port);
  let fault: string | undefined;
  for (const burst of BURSTS) {
    const echoed = fault ? "ok" : await association.echo(...burst);
    if (echoed !== "ok") fault = `${burst.join(" by ")}: ${echoed}`;
  }
  await association.close();
  return fault;
}

/** The node's full-sized packets get no further than DNAT here, under kube-proxy too. docs/nodes.md has the limit. */
const NODE_LEARNS_NO_MTU = [
  "NodePort of node-a from the node to pod-a, IPv4",
  "NodePort of node-a from the node to pod-b, IPv4",
  "ClusterIP from the node to pod-b, IPv6",
];
/** The same limit, on routed veths. The first was seen to fail under kube-proxy too. */
const ROUTED_NODE_LEARNS_NO_MTU = [
  "NodePort of node-a from the node to pod-a, IPv6",
  "NodePort of node-a from the node to pod-b, IPv6",
];

function carriesEverySize(cluster: Cluster, leftOut: readonly string[] = []): void {
  const paths = pathsNamed(/^(ClusterIP|NodePort of node-a)|localhost/);

  // These nodes share a kernel, so the receiver is charged for the sender's buffers.
  const reassembly = {
    "ipv4/ipfrag_high_thresh": 2 ** 24,
    "ipv6/ip6frag_high_thresh": 2 ** 24,
    "netfilter/nf_conntrack_frag6_high_thresh": 2 ** 24,
  };
  beforeAll(() =>
    Promise.all([cluster.lab.nodeB, cluster.lab.podOnB].map((host) => host.sysctl(reassembly))),
  );

  it.each(["on", "off"])("carries every size with a right CRC, with offloads %s", async (offloads) => {
    const { lab } = cluster;
    const features = ["tx-checksum-sctp", "tx-sctp-segmentation", "gso"].map((name) => `${name} ${offloads}`);
    for (const host of hostsOf(lab)) await host.sh(`ethtool --features eth0 ${features.join(" ")}`);
    const found: string[] = [];
    for (const backend of [lab.podOnA, lab.podOnB]) {
      const web = await cluster.service({ ...SCTP, backends: [backend] });
      for (const { path, family } of paths.flatMap((path) => families.map((family) => ({ path, family })))) {
        const name = `${path.name} to ${backend.name}, ${family.name}`;
        if ([...NODE_LEARNS_NO_MTU, ...leftOut].includes(name)) continue;
        const fault = await firstFailedBurst(path.from(lab), ...path.to(lab, web, family));
        if (fault) found.push(`${name}, ${fault}`);
      }
    }
    expect(found).toEqual([]);
    expect(await checksumErrors(lab)).toEqual(hostsOf(lab).map(() => 0));
  });
}

function onlyFairlead(cluster: Cluster): void {
  it("serves a hostPort", async () => {
    const { lab } = cluster;
    const hostPort = await lab.hostPort({ pod: lab.podOnA, protocol: "SCTP", serve: false });
    expect(await faults(lab, hostPortPaths, hostPort, lab.podOnA)).toEqual([]);
  });

  it("serves a port range, under the annotation's source ranges", async () => {
    const { lab } = cluster;
    const annotations = {
      "fairlead/port-ranges": `${TARGET_PORT - 10}-${TARGET_PORT + 10}/sctp`,
      "fairlead/source-ranges": families
        .map((family) => `${lab.outside.address(family)}/${family.bits}`)
        .join(),
    };
    const web = await cluster.service({ ...SCTP, annotations, backends: [lab.podOnB] });
    for (const family of families) {
      expect(await dialSctp(lab.outside, web.externalIP(family), TARGET_PORT)).toBe("pod-b");
      expect(await dialSctp(lab.nodeA, web.clusterIP(family), TARGET_PORT)).toBe("pod-b");
    }
    expect(await dialSctp(lab.client, web.externalIP(ipv4), TARGET_PORT)).toBe("ETIMEDOUT");
  });

  it("refuses at once with no backend, and on a port that a ClusterIP lacks", async () => {
    const { lab } = cluster;
    const web = await cluster.service(SCTP);
    for (const family of families) {
      for (const path of servicePaths)
        expect(await dialSctp(path.from(lab), ...path.to(lab, web, family)), path.name).toBe("ECONNREFUSED");
      expect(await dialSctp(lab.client, web.clusterIP(family), 81)).toBe("ECONNREFUSED");
    }
  });

  it("keeps an association whose backend has gone, and gives its port a live backend 10 s after its end", async () => {
    const { lab } = cluster;
    const web = await cluster.service({ ...SCTP, backends: [lab.podOnB] });
    const open = () => associate(lab.outside, web.loadBalancerIP(ipv4), 80, 38412);
    const first = await open();
    await web.setBackends([lab.podOnA]);
    expect([first.backend, await first.echo(), await first.abort()]).toEqual(["pod-b", "ok", "ok"]);
    // Conntrack has no way to reopen an SCTP entry, and keeps a closed one for 10 s.
    await sleep(11_000);
    const second = await open();
    expect([second.backend, await second.close()]).toEqual(["pod-a", "ok"]);
  });

  it("lists an association, and none as open after a shutdown or an abort", async () => {
    const { lab } = cluster;
    const web = await cluster.service({
      ports: [{ port: 83, protocol: "SCTP" }],
      serve: false,
      backends: [lab.podOnB],
    });
    const open = (fromPort: number) => associate(lab.client, web.clusterIP(ipv4), 83, fromPort);
    const [, closed, aborted] = [await open(5001), await open(5002), await open(5003)];
    await Promise.all([closed.close(), aborted.abort()]);
    const flows: { client: string; state: string }[] = await cliJson(
      lab.nodeA,
      "flows",
      "--service",
      web.name,
    );
    expect(flows.filter(({ state }) => state === "established").map(({ client }) => client)).toEqual([
      `${lab.client.address(ipv4)}:5001`,
    ]);
  });
}

useBothProxies("long")("SCTP on a bridge with VXLAN", {}, (cluster, isFairlead) => {
  servesSctp(cluster, isFairlead);
  if (!isFairlead) return;
  carriesEverySize(cluster);
  onlyFairlead(cluster);
});

describe("SCTP on routed veths, with XDP", { tags: ["long"] }, () => {
  const cluster = use(() =>
    Cluster.start({
      cni: "routed",
      flags: ["--xdp=on"],
      prepare: (lab) => Promise.all(lab.nodes.map((node) => allowXdp(lab.router, node))),
    }),
  );
  it("has XDP on the uplink, if the kernel can tell that a veth transmits it", () => {
    const states = [...tablesOf(cluster.lab.nodeA).xdp_devices.entries()].map(([, state]) => state);
    expect(states).toEqual([process.env.LAB_KERNEL === "6.1" ? "no_transmit" : "on"]);
  });
  servesSctp(cluster, true);
  carriesEverySize(cluster, ROUTED_NODE_LEARNS_NO_MTU);
});
