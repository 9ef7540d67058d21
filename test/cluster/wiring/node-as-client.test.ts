/** @module-tag ci */
import { expect, it } from "vitest";
import { onLink, transports } from "../../kernel/sharing/support.ts";
import { onLan } from "../../lab/addresses.ts";
import { pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { families, ipv4 } from "../../lab/family.ts";
import type { Lab } from "../../lab/lab.ts";
import { addAddresses } from "../../lab/network/links.ts";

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
