import { describe, expect, it, onTestFinished } from "vitest";
import { MAX_PORT_TABLES, PLACEHOLDER } from "../../../src/plan/frontend-routes.ts";
import { followed, onLink, SILENCE, transports } from "../../kernel/sharing/support.ts";
import { onLan } from "../../lab/addresses.ts";
import { pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { cli } from "../../lab/cli.ts";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Lab } from "../../lab/lab.ts";
import { addAddresses } from "../../lab/network/links.ts";
import { until } from "../../lab/wait.ts";

const onBoth = useBothProxies();
const everywhere = ({ podOnA, podOnB, nodeA, nodeB }: Lab) => [podOnA, podOnB, nodeA, nodeB];
let nextPort = 700;

onBoth("a load balancer IP in the node's subnet, on no device", {}, (cluster) => {
  it("is served to the node, also from a bound port", async () => {
    for (const [i, backend] of everywhere(cluster.lab).entries()) {
      const web = await cluster.service({
        backends: [backend],
        loadBalancerIPs: Object.values(onLan(200 + i)),
      });
      const paths = pathsNamed(/load balancer IP from the node/);
      expect(await cluster.faults(web, backend, paths)).toEqual([]);
      expect(await cluster.faults(web, backend, paths, { bindPort: nextPort++, sharePort: true })).toEqual(
        [],
      );
    }
  });
});

const silenceGateway = ({ nodeA }: Lab) =>
  nodeA.ip(
    "route add 172.31.0.0/16 via 192.168.10.1",
    ...families.map(({ name }) => `route replace default via ${onLan(99)[name]}`),
  );

onBoth("a default gateway that does not answer", { prepare: silenceGateway }, (cluster) => {
  const paths = pathsNamed(/^(ClusterIP|externalIP) from the node/);

  it("does not keep the node from its Services", async () => {
    expect(await cluster.faultsTo(undefined, paths)).toEqual([]);
  });

  it("carries a datagram in fragments", async () => {
    expect(await cluster.faultsTo([cluster.lab.podOnB], paths, { size: 5000 })).toEqual([]);
  });
});

const PRIVATE = onLink(17, 1);
const addPrivateAddress = ({ nodeA }: Lab) => nodeA.ip(...addAddresses(nodeA, "lo", PRIVATE, "bits"));

onBoth(
  "a host socket that binds an address and no port",
  { cni: "routed", prepare: addPrivateAddress },
  (cluster) => {
    it.each(transports)(
      "reaches a backend that has no route to that address, $name",
      async ({ family, protocol }) => {
        const web = await cluster.service({ backends: [cluster.lab.podOnB] });
        const header = await cluster.lab.nodeA.run(
          "python3",
          "-c",
          `from socket import *
client = socket(${family === ipv4 ? "AF_INET" : "AF_INET6"}, ${protocol === "TCP" ? "SOCK_STREAM" : "SOCK_DGRAM"})
client.settimeout(5)
client.setsockopt(IPPROTO_IP, 24, 1)  # IP_BIND_ADDRESS_NO_PORT
client.bind(("${PRIVATE[family.name]}", 0))
client.connect(("${web.clusterIP(family)}", ${web.port}))
client.send(b"hello")
print(client.makefile().readline())`,
        );
        expect(JSON.parse(header)).toMatchObject({ backend: "pod-b" });
      },
    );
  },
);

onBoth("load balancer IPs that are the nodes' own addresses", {}, (cluster) => {
  const onNodes = (port: number, backend: Lab["nodeA"] | Lab["podOnA"]) =>
    cluster.service({
      backends: [backend],
      ports: [{ port }],
      loadBalancerIPs: cluster.lab.nodes.flatMap((node) => Object.values(node.addresses)),
    });

  it("leaves all other traffic between the nodes alone", async () => {
    const { nodeA, nodeB, client, podOnB } = cluster.lab;
    await Promise.all([onNodes(443, podOnB), nodeA.serve(10250), nodeB.serve(10250), podOnB.serve(10250)]);
    for (const { family, protocol } of transports) {
      for (const [from, to] of [
        [nodeA, nodeB],
        [nodeB, nodeA],
        [client, podOnB],
      ] as const) {
        const answer = await from.dial(to.address(family), 10250, { protocol });
        expect(answer).toMatchObject({ backend: to.name, client: from.address(family) });
      }
      expect(await nodeA.dial(nodeB.address(family), 443, { protocol })).toMatchObject({ backend: "pod-b" });
    }
  });

  it.each(transports)("lets the other node dial from that very port, $name", async ({ family, protocol }) => {
    const { nodeA, nodeB, podOnB } = cluster.lab;
    const [bindPort, port] = [nextPort++, nextPort++];
    await Promise.all([onNodes(bindPort, podOnB), nodeA.serve(port)]);
    expect(await nodeB.dial(nodeA.address(family), port, { protocol, bindPort })).toMatchObject({
      backend: "node-a",
    });
  });

  it("reaches a backend that has the address and port of a frontend", async () => {
    await onNodes(8080, cluster.lab.nodeB);
    expect(await cluster.faultsTo([cluster.lab.nodeB], pathsNamed(/outside|node/))).toEqual([]);
  });
});

describe("the routes to frontends", () => {
  const lab = useLab({ agents: { flags: ["--iptables-sync-period=500ms"] } });
  const ours = async () =>
    (await lab.nodeA.sh("for v in -4 -6; do ip $v rule; ip $v route show table all; done"))
      .split("\n")
      .filter((line) => /^400\d:|table 40\d{7}/.test(line))
      .sort();

  it.each(transports)(
    "let a packet for a port beside a port range take its real route, $name",
    async ({ family, protocol }) => {
      const annotations = { "fairlead/port-ranges": `1-9/${protocol}` };
      const web = await lab.service({ externalIPs: true, annotations, backends: [lab.podOnA] });
      onTestFinished(() => web.delete());
      const [address, port] = [web.externalIP(family), nextPort++];
      await expect
        .poll(() =>
          lab.nodeA.run("ip", "route", "get", address, "ipproto", protocol.toLowerCase(), "dport", `${port}`),
        )
        .toContain(PLACEHOLDER[family.name]);
      const server = await lab.nodeA.serve(port, { address: family.unspecified });
      // The router sends it back, with a lower TTL.
      const fresh = family === ipv4 ? "ip[8] = 64" : "ip6[7] = 64";
      const capture = await lab.router.capture(`dst host ${address} and port ${port} and ${fresh}`, "lan");
      await lab.nodeA.dial(address, port, { protocol, timeout: SILENCE });
      expect(await server.received()).toEqual([]);
      expect(await capture.stop()).toHaveLength(1);
    },
  );

  it("outlast the loss of all neighbours, with no agent", async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    await lab.agent(lab.nodeA).stop();
    onTestFinished(async () => void (await lab.startAgent(lab.nodeA)));
    await lab.nodeA.ip("link set eth0 arp off", "link set eth0 arp on", "neighbour flush dev eth0 nud all");
    for (const family of families) {
      const answer = await lab.nodeA.dial(web.clusterIP(family), web.port, { protocol: "UDP" });
      expect(answer).toMatchObject({ backend: "pod-a" });
    }
    expect((await lab.nodeA.run("ip", "neighbour")).match(/02:fa:14:1e:ad:01.*REACHABLE/g)).toHaveLength(2);
  });

  it("follow the node's source address", async () => {
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB] });
    const sources = async () =>
      Promise.all(
        families.flatMap((family) =>
          [web.clusterIP(family), web.loadBalancerIP(family)].map(async (address) => {
            const socket = await lab.nodeA.open(address, web.port, { protocol: "UDP" });
            await socket.close();
            return socket.local.address;
          }),
        ),
      );
    const twice = (pair: typeof PRIVATE) => Object.values(pair).flatMap((address) => [address, address]);
    expect(await sources()).toEqual(twice(lab.nodeA.addresses));
    await lab.nodeA.ip(
      ...addAddresses(lab.nodeA, "eth0", onLan(50), "bits"),
      ...families.map(({ name }) => `route replace default via ${onLan(1)[name]} src ${onLan(50)[name]}`),
    );
    await followed(lab, onLan(50));
    await until("the new source", async () => (await sources()).join() === twice(onLan(50)).join());
  });

  it("are put back, go with their Service, and outlast a restart", async () => {
    const before = await ours();
    const web = await lab.service({ type: "LoadBalancer", ports: [{ port: 81 }], backends: [lab.podOnA] });
    const after = await ours();
    // In each family a route for the ClusterIP, and a rule and a route for each protocol of the other.
    expect(after).toHaveLength(before.length + 10);

    await lab.nodeA.sh(
      "ip rule del priority 4002; ip -6 rule del priority 4001; ip route flush table 400000000",
    );
    await until("the repair", async () => (await ours()).join() === after.join());
    await lab.agent(lab.nodeA).logged(/"what":"route"/);

    await lab.agent(lab.nodeA).stop();
    expect(await ours()).toEqual(after);
    await web.delete();
    await lab.startAgent(lab.nodeA);
    await until("the routes to go", async () => (await ours()).join() === before.join());
  });

  it(`have at most ${MAX_PORT_TABLES} rules for ports, and the other ports are still served`, async () => {
    const ports = Array.from({ length: MAX_PORT_TABLES }, (_, i) => ({ port: 1000 + i }));
    const web = await lab.service({ externalIPs: true, ports, backends: [lab.podOnB] });
    expect((await ours()).filter((line) => line.includes("dport"))).toHaveLength(2 * MAX_PORT_TABLES);
    await lab.agent(lab.nodeA).logged(/more than 128 different ports/);
    const answer = await lab.nodeA.dial(web.externalIP(ipv4), 999 + MAX_PORT_TABLES, { protocol: "UDP" });
    expect(answer).toMatchObject({ backend: "pod-b" });
  });

  it("are taken away by --frontend-routes=false, and a next hop that answers will do", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA, { flags: ["--frontend-routes=false"] });
    await expect.poll(ours, { timeout: 10_000 }).toEqual([]);
    expect(await lab.nodeA.dial(web.clusterIP(ipv4), 80, { protocol: "UDP" })).toMatchObject({
      backend: "pod-b",
    });
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA);
    await expect.poll(ours, { timeout: 10_000 }).not.toEqual([]);
  });

  it("go with cleanup, which leaves others' rules", async () => {
    await lab.nodeA.ip("rule add priority 4002 fwmark 5 lookup 7");
    await lab.agent(lab.nodeA).stop();
    await cli(lab.nodeA, "cleanup").output();
    expect(await ours()).toEqual([expect.stringContaining("fwmark 0x5")]);
  });
});
