/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { onLink, raise, transports } from "../../kernel/sharing/support.ts";
import { inPodRange, lanRange, onLan, podRangeOf } from "../../lab/addresses.ts";
import { pathsFrom, pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { cli } from "../../lab/cli.ts";
import { findingsOf } from "../../lab/doctor.ts";
import { families } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { addAddress, addAddresses, addDefaultRoutes, addLinkLocal, settle } from "../../lab/network/links.ts";
import { cnis, filterOnlyPodBridge } from "../../lab/network/network.ts";

const onBoth = useBothProxies();

for (const cni of cnis) {
  onBoth(
    `the node's address on a bridge above its NIC, ${cni} pods`,
    { cni, uplink: "bridged" },
    (cluster, isFairlead) => {
      it("serves outside clients of this node's backends", async () => {
        const paths = pathsNamed(/(node-a|IP) from outside/);
        expect(await cluster.faultsTo([cluster.lab.podOnA, cluster.lab.nodeA], paths)).toEqual([]);
      });

      // Under br_netfilter, the kernel sends no translated packet back out of the port that it came in by.
      it("serves every path once br_netfilter leaves that bridge alone, which doctor asks for", async () => {
        const { nodes, nodeA } = cluster.lab;
        const warnings = async () => (isFairlead ? findingsOf(nodeA, "hairpin") : undefined);
        expect((await warnings())?.map(({ result }) => result) ?? ["warning"]).toEqual(["warning"]);
        await Promise.all(nodes.map((node) => filterOnlyPodBridge(node, cni)));
        expect((await warnings()) ?? []).toEqual([]);
        const paths = isFairlead ? undefined : pathsFrom("pod", "node", "outside");
        expect(await cluster.faultsTo(undefined, paths)).toEqual([]);
      });
    },
  );
}

onBoth("the node's address on lo, and links with none", { cni: "routed", addressOnLo: true }, (cluster) => {
  it("serves every path", async () => expect(await cluster.faultsTo()).toEqual([]));
});

/** The Node's address is on the LAN. Pods' traffic takes an unnumbered link, on which a peer knows only lo's addresses. */
async function addFabric({ nodeA, nodeB }: Lab) {
  await nodeA.ip(`link add fabric type veth peer name fabric netns ${nodeB.namespace}`);
  for (const node of [nodeA, nodeB]) {
    await node.ip(
      ...addAddresses(node, "lo", onLink(9, node.index), "bits"),
      "link set fabric up",
      ...addLinkLocal(node, "fabric", `fe80::9:${node.index}`),
    );
  }
  for (const [node, peer] of [
    [nodeA, nodeB],
    [nodeB, nodeA],
  ] as const) {
    const via = `via inet6 fe80::9:${peer.index} dev fabric`;
    await node.ip(
      ...settle("fabric"),
      ...families.flatMap(({ name }) =>
        [podRangeOf(peer.index), onLink(9, peer.index)].map(
          (to) => `route replace ${to[name]} ${via} src ${onLink(9, node.index)[name]}`,
        ),
      ),
    );
  }
}

onBoth("routes with a source on an unnumbered fabric", { cni: "routed", prepare: addFabric }, (cluster) => {
  it.each(transports)("takes the route's source for SNAT, $name", async ({ family, protocol }) => {
    const { lab } = cluster;
    const web = await cluster.service({ backends: [lab.podOnB] });
    const answer = await lab.outside.dial(lab.nodeA.address(family), web.nodePort, { protocol });
    expect(answer).toMatchObject({ backend: "pod-b", client: onLink(9, 1)[family.name] });
  });
});

const VIP = onLan(100);

/** As keepalived does with `use_vmac`. The LAN's route stays on the uplink. */
async function addVip({ nodeA }: Lab) {
  await nodeA.ip("link add vrrp.51 link eth0 address 00:00:5e:00:01:33 type macvlan mode private");
  await nodeA.sysctl({
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/vrrp.51/rp_filter": 0,
    "ipv4/conf/vrrp.51/arp_ignore": 1,
    "ipv4/conf/eth0/arp_ignore": 1,
  });
  await nodeA.ip(
    "link set vrrp.51 up",
    ...addAddresses(nodeA, "vrrp.51", VIP, "bits"),
    ...addLinkLocal(nodeA, "vrrp.51", "fe80::51"),
    ...families.map(({ name }) => `route append ${lanRange[name]} dev vrrp.51 metric 2000`),
    ...settle("vrrp.51"),
  );
}

onBoth("a VIP on a macvlan above the uplink", { prepare: addVip }, (cluster) => {
  it("answers from the port that was dialled", async () => {
    const paths = (["router", "outside"] as const).flatMap((from) => [
      {
        name: `the VIP's NodePort from ${from}`,
        origin: "outside" as const,
        from: (lab: Lab) => lab[from],
        to: (_: Lab, web: { nodePort: number }, { name }: (typeof families)[number]): [string, number] => [
          VIP[name],
          web.nodePort,
        ],
      },
    ]);
    expect(await cluster.faultsTo(undefined, [...paths, ...pathsFrom("outside")])).toEqual([]);
  });
});

onBoth("the node's address on a macvlan", { uplink: "macvlan" }, (cluster) => {
  it("serves every path", async () => expect(await cluster.faultsTo()).toEqual([]));
});

const guests = new WeakMap<Lab, Host[]>();

/** Two guests on a bridge of node-a's that has no address. The second is the first one's gateway. */
async function addGuests(lab: Lab) {
  const { nodeA } = lab;
  await nodeA.sysctl({ "bridge/bridge-nf-call-iptables": 0, "bridge/bridge-nf-call-ip6tables": 0 });
  await nodeA.ip("link add guests up type bridge mcast_snooping 0");
  const hosts = await Promise.all([1, 2].map((i) => lab.addHost(`guest-${i}`, onLink(7, i))));
  for (const [i, guest] of hosts.entries()) {
    await nodeA.ip(`link add guest${i} master guests up type veth peer name eth0 netns ${guest.namespace}`);
    await raise(guest, "eth0", 7, i + 1);
    await nodeA.ip(...settle(`guest${i}`, "guests"));
  }
  await hosts[0]?.ip(...addDefaultRoutes(nodeA, onLink(7, 2)));
  guests.set(lab, hosts);
}

onBoth("two guests on a bridge of the node", { prepare: addGuests }, (cluster) => {
  it.each(transports)("leaves their frames alone, $name", async ({ family, protocol }) => {
    const { lab } = cluster;
    const [client, server] = guests.get(lab) as [Host, Host];
    const web = await cluster.service({ backends: [lab.podOnA] });
    const address = web.clusterIP(family);
    await server.ip(addAddress("lo", address, family));
    // The kernel makes an IPv6 address local a moment later.
    await expect
      .poll(() => server.sh("ip -6 route show table local; ip route show table local"))
      .toContain(`local ${address} `);
    await server.serve(web.port, { address });
    const backendPort = await server.serve(8080, { address });
    for (const port of [web.port, 8080]) {
      expect(await client.dial(address, port, { protocol })).toMatchObject({
        backend: "guest-2",
        client: client.address(family),
      });
    }
    await backendPort.close();
  });
});

/** Calico's and Cilium's way: one VXLAN device, and each route names the remote end. */
async function useExternalTunnel({ nodeA, nodeB }: Lab) {
  for (const [node, peer] of [
    [nodeA, nodeB],
    [nodeB, nodeA],
  ] as const) {
    await node.ip(
      `link add tunnel address 02:00:00:00:ee:0${node.index} mtu 1450 up type vxlan external dstport 4789`,
      ...addAddresses(node, "tunnel", inPodRange(node.index, 0), "bits"),
      ...families.flatMap(({ name }) => [
        `neighbour add ${inPodRange(peer.index, 0)[name]} lladdr 02:00:00:00:ee:0${peer.index} dev tunnel nud permanent`,
        `route replace ${podRangeOf(peer.index)[name]} encap ip id 7 dst ${peer.addresses.IPv4} via ${inPodRange(peer.index, 0)[name]} dev tunnel onlink`,
      ]),
    );
  }
}

onBoth("routes that name a tunnel's remote end", { cni: "routed", prepare: useExternalTunnel }, (cluster) => {
  it("serves every path", async () => expect(await cluster.faultsTo([cluster.lab.podOnB])).toEqual([]));
});

describe("a bridge whose MAC address changes while the agent is down", () => {
  const lab = useLab();

  it.each(families)("still has its pods' UDP served, $name", async (family) => {
    const web = await lab.service({ backends: [lab.podOnA] });
    await lab.agent(lab.nodeA).stop();
    await lab.nodeA.ip(`link set cni0 address 02:00:00:05:00:0${family.bits % 9}`);
    await Promise.all([lab.client, lab.podOnA].map((pod) => pod.ip("neighbour flush dev eth0")));
    for (const client of [lab.client, lab.nodeA])
      expect(await client.dial(web.clusterIP(family), web.port, { protocol: "UDP" })).toMatchObject({
        backend: "pod-a",
      });
    await lab.startAgent(lab.nodeA);
  });
});

describe("a device of an unknown link type", () => {
  const lab = useLab();
  const INFINIBAND = 32;

  it("gets a warning from the agent and from doctor", async () => {
    const [TUNSETIFF, TUNSETPERSIST, TUNSETLINK] = [0x400454ca, 0x400454cb, 0x400454cd];
    await lab.nodeA.run(
      "python3",
      "-c",
      `import fcntl, struct
tun = open("/dev/net/tun", "rb")
fcntl.ioctl(tun, ${TUNSETIFF}, struct.pack("16sH22x", b"ib0", 1))
fcntl.ioctl(tun, ${TUNSETLINK}, ${INFINIBAND})
fcntl.ioctl(tun, ${TUNSETPERSIST}, 1)`,
    );
    await lab.nodeA.ip("link set ib0 up");
    expect(await lab.agent(lab.nodeA).logged(/ib0 gets no hook/)).toMatchObject({
      level: "warn",
    });
    expect((await cli(lab.nodeA, "doctor").ended).stdout).toMatch(/ib0 .*link type \(32\)/);
  });
});
