/** IPsec policies and policy routing apply to Service traffic as to any other. */
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { addRules, ip, onLink, raise, transports } from "../../kernel/sharing/support.ts";
import { onLan, podRangeOf } from "../../lab/addresses.ts";
import { pathsFrom, pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { type Family, families, ipv4 } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { addSecondRouter, secondRouterOf } from "../wiring/set-ups.ts";
import {
  answered,
  dialledBy,
  dialsOf,
  type Published,
  publish,
  throughNodeA,
  toFrontend,
  unserved,
} from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };
const everyPath = throughNodeA("outside", "pod", "node");

/** No key is ever set, so whatever gets through has left in clear. */
async function demandEsp({ nodeA, nodeB }: Lab, destination: (family: Family) => string): Promise<void> {
  onTestFinished(() => nodeA.ip("xfrm policy flush", "xfrm state flush"));
  await nodeA.ip(
    ...transports.map(({ family, protocol }) => {
      const selector = `src ${family.unspecified}/0 dst ${destination(family)} proto ${protocol.toLowerCase()}`;
      const tunnel = `src ${nodeA.address(family)} dst ${nodeB.address(family)} proto esp mode tunnel`;
      return `xfrm policy add ${selector} dir out tmpl ${tunnel}`;
    }),
  );
}

async function countReceived(backend: Host): Promise<number> {
  return (await (await backend.backendServer(TARGET_PORT)).received()).length;
}

/** Gives a host's marked packets a routing table, which has the number of the mark. */
const ruleForMark = (action: "add" | "delete", mark: number) =>
  `ip -4 rule ${action} fwmark ${mark}/0xff lookup ${mark}; ip -6 rule ${action} fwmark ${mark}/0xff lookup ${mark}`;

for (const cni of cnis) {
  onBoth(`${cni} pods`, { cni }, (cluster) => {
    let published: Published[];
    beforeAll(async () => {
      const { podOnA, podOnB, nodeB } = cluster.lab;
      published = await publish(cluster, [podOnA, podOnB, nodeB]);
    });
    const dialsTo = (backend: Host) =>
      dialsOf(cluster, published, everyPath).filter((dial) => dial.backend === backend);

    it.each([
      { to: "the other node's pod range", backend: "podOnB" },
      { to: "the other node", backend: "nodeB" },
    ] as const)("sends nothing in clear where a policy demands ESP to $to", ci, async (row) => {
      const { lab } = cluster;
      const backend = lab[row.backend];
      expect(await unserved(dialsTo(backend))).toEqual([]);
      const received = await countReceived(backend);
      await demandEsp(lab, ({ name }) => (backend === lab.nodeB ? backend.addresses : podRangeOf(2))[name]);
      expect(await answered(dialsTo(backend))).toEqual([]);
      expect(await countReceived(backend)).toBe(received);
      expect(await unserved(dialsTo(lab.podOnA))).toEqual([]);
    });

    if (cni !== "routed") return;
    it("takes the router that a mark on a Service's requests picks", ci, async () => {
      const { nodeA, nodeB, podOnA, podOnB } = cluster.lab;
      const routeToPods = (via: Host, table: string | number) =>
        nodeA.ip(
          ...families.map(
            ({ name }) => `route replace ${podRangeOf(2)[name]} via ${via.addresses[name]} table ${table}`,
          ),
        );
      onTestFinished(async () => {
        await routeToPods(nodeB, "main");
        await nodeA.sh(ruleForMark("delete", 3));
      });
      // The lab's router knows no way to pods.
      await routeToPods(cluster.lab.router, "main");
      await routeToPods(nodeB, 3);
      await nodeA.sh(ruleForMark("add", 3));
      expect(await answered(dialsTo(podOnB))).toEqual([]);

      const dials = [...dialsTo(podOnA), ...dialsTo(podOnB)];
      const marks = dials.map((dial) => `${toFrontend(dial)} meta mark set meta mark | 3`).join("\n");
      await addRules(
        nodeA,
        "inet marks",
        `chain prerouting { type filter hook prerouting priority mangle; ${marks}; }
        chain output { type route hook output priority mangle; ${marks}; }`,
      );
      expect(await unserved(dials)).toEqual([]);
    });

    it("answers by the router that a connection mark picks", ci, async () => {
      await addSecondRouter(cluster.lab);
      const paths = pathsNamed(/^(externalIP|load balancer IP) from outside/);
      const bySecond = dialledBy(secondRouterOf(cluster.lab), paths);
      expect(await unserved(dialsOf(cluster, published, [...paths, ...bySecond]))).toEqual([]);
    });
  });
}

/**
 * As Talos's KubeSpan does, marks what is addressed to the other node or its pods, and routes that mark into a tunnel.
 * The uplink counts and drops all TCP and UDP that the other node sends past the tunnel.
 */
async function joinByTunnel(node: Node, other: Node): Promise<void> {
  const [near, far] = [onLan(20 + node.index).IPv4, onLan(20 + other.index).IPv4];
  const behind = ({ name }: Family) => [other.addresses[name], podRangeOf(other.index)[name]];
  await node.ip(
    `address add ${near}/${ipv4.linkBits} dev eth0`,
    `link add mesh type vxlan id 7 local ${near} remote ${far} dstport 4789`,
  );
  await raise(node, "mesh", 7, node.index);
  await node.ip(
    ...families.flatMap((family) =>
      behind(family).map((to) => `route add ${to} via ${onLink(7, other.index)[family.name]} table 7`),
    ),
  );
  await node.sh(ruleForMark("add", 7));

  const marks = families
    .map(
      (family) =>
        `meta l4proto { tcp, udp } ${ip(family)} daddr { ${behind(family)} } meta mark set meta mark | 7`,
    )
    .join("\n");
  const [{ address: otherMac }] = JSON.parse(await other.run("ip", "-json", "link", "show", "eth0"));
  await node.nft(`table inet mesh {
      chain prerouting { type filter hook prerouting priority filter; ${marks}; }
      chain output { type route hook output priority filter; ${marks}; }
    }
    table netdev uplink {
      counter outside_tunnel {}
      chain ingress {
        type filter hook ingress device eth0 priority filter;
        ip saddr ${far} udp dport 4789 accept
        ether saddr ${otherMac} meta l4proto { tcp, udp } counter name outside_tunnel drop
      }
    }`);
}

const addMesh = (lab: Lab) =>
  Promise.all([joinByTunnel(lab.nodeA, lab.nodeB), joinByTunnel(lab.nodeB, lab.nodeA)]);

onBoth(
  "a tunnel that a mark picks by destination",
  { cni: "routed", rpFilter: 2, prepare: addMesh },
  (cluster) => {
    it("carries all traffic between the nodes", ci, async () => {
      const { podOnA, podOnB, nodeB, nodes } = cluster.lab;
      const published = await publish(cluster, [podOnA, podOnB, nodeB]);
      expect(await unserved(dialsOf(cluster, published, pathsFrom("outside", "pod", "node")))).toEqual([]);
      for (const node of nodes)
        expect(await node.run("nft", "list counter netdev uplink outside_tunnel")).toContain("packets 0 ");
    });
  },
);
