/** Tunnels, VMs, and devices that come and go. */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { onLan } from "../../lab/addresses.ts";
import { families, type Pair } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { addAddresses, addDefaultRoutes, forwardingSettings, settle } from "../../lab/network/links.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Service } from "../../lab/objects/service.ts";
import { places } from "../../lab/table.ts";
import { cable, followed, onLink, raise, transports } from "./support.ts";

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const services = new Map<Host, Service>();
  const pods = () => [lab.podOnA, lab.podOnB];
  beforeAll(async () => {
    const add = async (host: Host) =>
      services.set(host, await lab.service({ type: "NodePort", backends: [host] }));
    await Promise.all(places.map(({ backend }) => add(backend(lab))));
  });

  /** Dials NodePorts at `node`, or else ClusterIPs, in each family and protocol. */
  async function expectServed(client: Host, node?: Pair, backends = [...services.keys()]) {
    for (const [backend, web] of [...services].filter(([host]) => backends.includes(host))) {
      for (const { name, family, protocol } of transports) {
        const [peer, peerPort] = node ? [node[family.name], web.nodePort] : [web.clusterIP(family), web.port];
        expect
          .soft(await client.dial(peer, peerPort, { protocol }), `${name} to ${backend.name}`)
          .toMatchObject({ backend: backend.name, peer, peerPort });
      }
    }
  }

  async function addUplink(link: number, options = "") {
    await lab.nodeA.ip(
      `link add eth${link} ${options} type veth peer name lan${link} netns ${lab.router.namespace}`,
    );
    await raise(lab.router, `lan${link}`, link, 1);
    await raise(lab.nodeA, `eth${link}`, link, 11);
    await lab.router.ip(...settle(`lan${link}`));
  }

  it("follows an address that comes and goes, with an open UDP flow too", async () => {
    const extra = onLan(50);
    const port = services.get(lab.podOnB)?.nodePort ?? 0;
    await lab.nodeA.ip(...addAddresses(lab.nodeA, "eth0", extra, "bits"));
    await followed(lab, extra);
    await expectServed(lab.outside, extra);
    const sockets = await Promise.all(
      families.map((family) => lab.outside.open(extra[family.name], port, { protocol: "UDP" })),
    );
    for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    await lab.nodeA.ip(...families.map((f) => `address delete ${extra[f.name]}/${f.bits} dev eth0`));
    await followed(lab, extra, false);
    for (const socket of sockets) expect(await socket.ask({ timeout: 100 })).toHaveProperty("error");
  });

  it("hooks a device that was replaced, under the same index, between two looks", async () => {
    await addUplink(2, "index 900");
    await followed(lab, onLink(2, 11));
    await expectServed(lab.router, onLink(2, 11), [lab.podOnB]);
    const agent = lab.agent(lab.nodeA).process.child;
    agent.kill("SIGSTOP");
    try {
      await lab.nodeA.ip("link delete eth2");
      await addUplink(2, "index 900");
      await lab.nodeA.ip(...addAddresses(lab.nodeA, "eth2", onLink(2, 12), "bits"));
    } finally {
      agent.kill("SIGCONT");
    }
    await followed(lab, onLink(2, 12));
    await expectServed(lab.router, onLink(2, 11), [lab.podOnB]);
    await lab.nodeA.ip("link delete eth2");
    await followed(lab, onLink(2, 11), false);
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
  });

  describe("a device with no Ethernet header", () => {
    let far: Host;
    beforeAll(async () => {
      far = await lab.addHost("far", onLink(3, 2));
      await cable(lab, "tun", "tun0", far);
      await Promise.all([raise(lab.nodeA, "tun0", 3, 1), raise(far, "eth0", 3, 2)]);
      await far.ip(...addDefaultRoutes(far, onLink(3, 1)));
      await followed(lab, onLink(3, 1));
    });

    it("serves clients behind it", async () => {
      await expectServed(far, onLink(3, 1));
      await expectServed(far);
    });

    it("reaches a backend behind it", async () => {
      services.set(far, await lab.service({ type: "NodePort", backends: [far] }));
      onTestFinished(() => void services.delete(far));
      for (const client of [lab.outside, lab.client, lab.nodeA, far])
        await expectServed(client, lab.nodeA.addresses, [far]);
      await expectServed(lab.nodeA, { IPv4: "127.0.0.1", IPv6: "::1" }, [far]);
    });
  });

  it("serves a VM behind a tap on a bridge of its own", async () => {
    const vm = await lab.addHost("vm", onLink(4, 2));
    await cable(lab, "tap", "tap0", vm);
    await lab.nodeA.ip("link add virbr0 type bridge mcast_snooping 0", "link set tap0 master virbr0 up");
    await Promise.all([raise(lab.nodeA, "virbr0", 4, 1), raise(vm, "eth0", 4, 2)]);
    await vm.ip(...addDefaultRoutes(vm, onLink(4, 1)));
    await followed(lab, onLink(4, 1));
    await expectServed(vm, undefined, [...pods(), lab.nodeA]);
    await expectServed(vm, onLink(4, 1), [...pods(), lab.nodeA]);
  });

  it("serves a VM behind a routed tap", async () => {
    const vm = await lab.addHost("routed-vm", onLink(5, 2));
    await cable(lab, "tap", "tap1", vm);
    await Promise.all([raise(lab.nodeA, "tap1", 5, 1), raise(vm, "eth0", 5, 2)]);
    await vm.ip(...addDefaultRoutes(vm, onLink(5, 1)));
    await followed(lab, onLink(5, 1));
    await expectServed(vm);
  });

  it("serves a host that a pod routes for", async () => {
    const inner = await lab.addHost("inner", onLink(6, 2));
    await lab.client.sysctl(forwardingSettings({ filterBridges: false }));
    await lab.client.ip(`link add inner mtu 1450 type veth peer name eth0 mtu 1450 netns ${inner.namespace}`);
    await raise(lab.client, "inner", 6, 1);
    await raise(inner, "eth0", 6, 2);
    await lab.client.ip(...settle("inner"));
    await inner.ip(...addDefaultRoutes(inner, onLink(6, 1)));
    const device = cni === "bridge" ? "cni0" : lab.client.veth;
    await lab.nodeA.ip(
      ...families.map(
        (f) => `route add ${inner.address(f)} via ${lab.client.address(f)} dev ${device} onlink`,
      ),
    );
    await expectServed(inner, undefined, [...pods(), lab.nodeA]);
  });
});
