/** @module-tag ci */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { cli } from "../lab/cli.ts";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { allowXdp, XDP } from "../lab/network/network.ts";
import { servicePaths } from "../lab/table.ts";
import { startTraffic } from "../lab/traffic.ts";
import { until } from "../lab/wait.ts";

/** A flow is learnt from its fourth packet in a period, so from its seventh if a period ends meanwhile. */
const TO_LEARN = 7;

// No overlay, so a packet for node-b's pod leaves by the uplink.
const lab = useLab({ cni: "routed" });
const forwarded = () => Number(tablesOf(lab.nodeA).xdp_packets.get(0));
const status = () => cli(lab.nodeA, "status").output();
const restart = async (mode: string) => {
  await lab.agent(lab.nodeA).stop();
  const agent = await lab.startAgent(lab.nodeA, { flags: [...XDP, `--xdp=${mode}`] });
  await agent.idle();
  return agent;
};

it("leaves a device that could not send the frames on tc, and says why", async () => {
  expect(await status()).not.toContain("XDP");
  expect((await restart("auto")).complaints).toEqual([]);
  expect(await status()).toMatch(/^eth0 +off: it cannot transmit XDP frames/m);
  expect((await restart("on")).complaints).toMatchObject([{ level: "error", device: "eth0" }]);
});

it("does not reset a NIC again that an earlier run found unable to send them", async () => {
  await lab.agent(lab.nodeA).stop();
  await lab.nodeA.sh("ip tuntap add nic mode tap; ip address add 198.18.0.1/24 dev nic; ip link set nic up");
  const shown = async () => JSON.parse(await lab.nodeA.run("ip", "-json", "link", "show", "nic"))[0];
  tablesOf(lab.nodeA).xdp_devices.set((await shown()).ifindex, "no_transmit");
  await lab.startAgent(lab.nodeA, { flags: XDP });
  expect(await status()).toMatch(/^nic +off: it cannot transmit XDP frames/m);
  await restart("off");
  await restart("auto");
  expect(await shown()).toHaveProperty("xdp");
  await lab.nodeA.sh("ip link delete nic");
});

describe("with an uplink that can", () => {
  beforeAll(async () => {
    await allowXdp(lab.router, lab.nodeA);
    await restart("auto");
  });

  describe.each(families)("$name", (family) => {
    const outside = servicePaths.filter(
      ({ origin, name }) => origin === "outside" && !name.includes("node-b"),
    );

    it.each(protocols)("carries each frontend's %s both ways, with right checksums", async (protocol) => {
      const web = await lab.service({ type: "LoadBalancer", externalIPs: true, backends: [lab.podOnB] });
      const capture = await lab.router.capture(
        `${protocol.toLowerCase()} and (port 8080 or port 80 or port ${web.nodePort})`,
        "node-a",
      );
      for (const path of outside) {
        const [peer, peerPort] = path.to(lab, web, family);
        const socket = await lab.outside.open(peer, peerPort, { protocol });
        for (let i = 0; i < TO_LEARN; i++) await socket.ask({ size: 1200 });
        const before = forwarded();
        // A packet that is longer than any before it takes the stack.
        for (let i = 19; i >= 0; i--)
          expect(await socket.ask({ size: 16 + 61 * i })).toMatchObject({ backend: "pod-b", peer });
        // Each direction's entry may run out once.
        expect(forwarded() - before, path.name).toBeGreaterThanOrEqual(38);
      }
      const lines = await capture.stop("-vv");
      expect(lines.filter((line) => /\(correct\)|sum ok/.test(line)).length).toBeGreaterThan(
        120 + 2 * TO_LEARN * outside.length,
      );
      expect(lines.filter((line) => /incorrect|bad .*cksum/.test(line))).toEqual([]);
    });

    it("leaves large datagrams, local backends, a new backend and refusals to tc", async () => {
      const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
      const socket = await lab.outside.open(lab.nodeA.address(family), web.nodePort, { protocol: "UDP" });
      for (const size of [16, 16, 9000, 16])
        expect(await socket.ask({ size })).toMatchObject({ backend: "pod-b" });
      await web.setBackends([lab.podOnA]);
      const before = forwarded();
      for (let i = 0; i < 3; i++)
        expect(await socket.ask()).toMatchObject({ backend: "pod-a", client: lab.outside.address(family) });
      expect(forwarded()).toBe(before);
      await web.setBackends([]);
      expect(await socket.ask()).toEqual({ error: "ECONNREFUSED" });
    });
  });

  it("attaches at a jumbo MTU, and leaves the longest frames to tc", async () => {
    await restart("off");
    const setMtu = async (mtu: number) => {
      for (const node of lab.nodes) await lab.router.ip(`link set ${node.name} mtu ${mtu}`);
      for (const node of lab.nodes) await node.ip(`link set eth0 mtu ${mtu}`);
      await lab.router.ip(`link set wan mtu ${mtu}`);
      await lab.outside.ip(`link set eth0 mtu ${mtu}`);
    };
    await setMtu(9000);
    onTestFinished(() => setMtu(1500));
    await restart("auto");
    expect(await status()).toMatch(/^eth0 +on$/m);
    const web = await lab.service({ type: "NodePort", backends: [lab.nodeB] });
    const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort, { protocol: "UDP" });
    const carried = [];
    for (const size of [100, 8000]) {
      const before = forwarded();
      for (let i = 0; i < 10; i++) expect(await socket.ask({ size })).toMatchObject({ backend: "node-b" });
      carried.push(forwarded() > before);
    }
    expect(carried).toEqual([true, false]);
  });

  it("is switched off and on under load, with no loss", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const stopTraffic = await startTraffic(lab, web);
    await restart("off");
    const whileOff = forwarded();
    expect(await lab.nodeA.run("ip", "link", "show", "eth0")).not.toContain("xdp");
    expect(forwarded()).toBe(whileOff);
    await restart("on");
    expect(await status()).toMatch(/^eth0 +on$/m);
    expect((await stopTraffic()).faults).toEqual([]);
    expect(forwarded()).toBeGreaterThan(whileOff);
  });

  it("goes back to tc as soon as the device can no longer send the frames, and returns when it can", async () => {
    await restart("auto");
    const { ifindex } = JSON.parse(await lab.nodeA.run("ip", "-json", "link", "show", "eth0"))[0];
    const becomes = (state: string) =>
      until(`eth0's XDP to be ${state}`, () => tablesOf(lab.nodeA).xdp_devices.get(ifindex) === state, 3000);
    await lab.router.run("ethtool", "--features", "node-a", "gro", "off");
    await becomes("no_transmit");
    expect(await lab.nodeA.run("ip", "link", "show", "eth0")).not.toContain("xdp");
    await allowXdp(lab.router, lab.nodeA);
    await becomes("on");
  });

  it("leaves someone else's program where it is", async () => {
    await restart("off");
    const object = `${lab.folder}/theirs.o`;
    await lab.nodeA.sh(`echo '__attribute__((section("xdp"))) int theirs(void) { return 2; }' | clang -target bpf -O2 -xc -c - -o ${object}
      ip link set eth0 xdpdrv object ${object} section xdp`);
    const agent = await restart("on");
    expect(agent.complaints).toMatchObject([
      { level: "error", msg: "eth0 stays on tc: it has another XDP program." },
    ]);
    expect(await status()).toMatch(/^eth0 +off: it has another XDP program/m);
    expect(await lab.nodeA.run("ip", "-d", "link", "show", "eth0")).toContain("theirs");
  });
});

describe("with an overlay", () => {
  const bridged = useLab({ cni: "bridge", agents: false });

  it.each(families)(
    "wraps what must go into it, and forwards to a node's own address: $name",
    async (family) => {
      await allowXdp(bridged.router, bridged.nodeA);
      const agent = await bridged.startAgent(bridged.nodeA, { flags: [...XDP, "--xdp=on"] });
      const count = () => Number(tablesOf(bridged.nodeA).xdp_packets.get(0));
      const carried = [];
      for (const backend of [bridged.podOnB, bridged.nodeB]) {
        const web = await bridged.service({ type: "NodePort", backends: [backend] });
        const socket = await bridged.outside.open(bridged.nodeA.address(family), web.nodePort, {
          protocol: "UDP",
        });
        const before = count();
        for (let i = 0; i < 10; i++) expect(await socket.ask()).toMatchObject({ backend: backend.name });
        carried.push(count() - before > 0);
      }
      expect(await cli(bridged.nodeA, "status").output()).toMatch(
        /^flannel\.1 +off: its driver cannot run XDP/m,
      );
      await agent.stop();
      expect([carried, agent.complaints]).toEqual([[true, true], []]);
    },
  );
});
