/** Unusual addresses and routes of a node. */
import { beforeAll, expect, it } from "vitest";
import { onLink } from "../../kernel/sharing/support.ts";
import { apiServerAddress, onLan } from "../../lab/addresses.ts";
import { useBothProxies } from "../../lab/both-proxies.ts";
import { type Family, families, ipv4 } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { slowdown } from "../../lab/wait.ts";
import { type Dial, unserved } from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };

/** GCE adds a forwarded IP as a local route. IPv6 takes an address's scope from the address itself. */
const LOCAL_ADDRESSES = [
  {
    kind: "only a local route",
    addresses: onLink(31, 1),
    families,
    command: (address: string) => `route add local ${address} dev eth0 proto 66`,
  },
  {
    kind: "host scope",
    addresses: onLink(32, 1),
    families: [ipv4],
    command: (address: string) => `address add ${address} dev lo scope host`,
  },
  {
    kind: "link scope",
    addresses: onLink(33, 1),
    families: [ipv4],
    command: (address: string) => `address add ${address} dev eth0 scope link`,
  },
];

/** TCP from an ordinary socket and from a bound one, and UDP. */
function dialsTo(from: Host, family: Family, address: string, port: number, backend: Host): Dial[] {
  const dial = { from, family, address, port, backend };
  const name = `${from.name} to ${address} port ${port}`;
  return [
    { ...dial, name: `${name}, TCP`, protocol: "TCP", bound: false },
    { ...dial, name: `${name}, TCP, bound`, protocol: "TCP", bound: true },
    { ...dial, name: `${name}, UDP`, protocol: "UDP", bound: false },
  ];
}

onBoth("a node", {}, (cluster, isFairlead) => {
  let ports: { port: number; backend: Host }[];
  beforeAll(async () => {
    const { lab } = cluster;
    ports = await Promise.all(
      [lab.podOnA, lab.podOnB].map(async (backend) => ({
        backend,
        port: (await cluster.service({ backends: [backend] })).nodePort,
      })),
    );
    // kube-proxy leaves hostPorts to portmap.
    if (isFairlead) ports.push({ backend: lab.podOnA, port: (await lab.hostPort({ pod: lab.podOnA })).port });
  });

  it.each(LOCAL_ADDRESSES)("serves its ports on an address that has $kind", ci, async (row) => {
    const { lab } = cluster;
    const dials: Dial[] = [];
    for (const family of row.families) {
      const address = row.addresses[family.name];
      await Promise.all([lab.nodeA.ip(row.command(address)), lab.route(address, lab.nodeA)]);
      for (const from of [lab.outside, lab.client, lab.nodeA])
        dials.push(...ports.flatMap(({ port, backend }) => dialsTo(from, family, address, port, backend)));
    }
    await expect.poll(() => unserved(dials), { timeout: 5000 * slowdown }).toEqual([]);
  });

  it("reaches 150 load balancer ports through a gateway that does not answer", ci, async () => {
    const { nodeA, podOnA, podOnB } = cluster.lab;
    await nodeA.ip(
      `route add ${apiServerAddress} via ${onLan(1).IPv4}`,
      ...families.map(({ name }) => `route replace default via ${onLan(99)[name]}`),
    );
    for (const [i, backend] of [podOnA, podOnB].entries()) {
      const ports = Array.from({ length: 150 }, (_, n) => ({ port: 1000 * (i + 1) + n }));
      const web = await cluster.service({
        backends: [backend],
        ports,
        externalIPs: [],
        allocateLoadBalancerNodePorts: false,
      });
      for (const family of families) {
        const dials = ports.flatMap(({ port }) =>
          dialsTo(nodeA, family, web.loadBalancerIP(family), port, backend),
        );
        expect(await unserved(dials)).toEqual([]);
      }
    }
  });
});
