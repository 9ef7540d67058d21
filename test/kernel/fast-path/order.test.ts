/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis, FAST_PATH } from "../../lab/network/network.ts";
import { addRules } from "../sharing/support.ts";
import { carriedBy } from "./support.ts";

const [BURSTS, BURST] = [70, 20];

/** With no offload, a burst is cut up just before the veth, and so enters the CPU's backlog at once. */
const sendBursts = (address: string, port: number) => `
import os, socket, time
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
out = socket.socket(socket.AF_INET6 if ":" in "${address}" else socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_UDP, 103, 8)  # UDP_SEGMENT
out.setsockopt(0, socket.IP_TOS, 2)  # takes part in ECN
out.connect(("${address}", ${port}))
for burst in range(${BURSTS}):
    out.send(b"".join(b"%8d" % (burst * ${BURST} + i) for i in range(${BURST})))
    time.sleep(0.02)`;

/** Two datagrams in one burst, of which the second is to be forged, and ten more of those. */
const sendTrueThenForged = (address: string, port: number) => `
import os, socket, time
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
out = socket.socket(socket.AF_INET6 if ":" in "${address}" else socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_UDP, 103, 1)
out.connect(("${address}", ${port}))
for burst in [b"TF"] + [b"F"] * 10:
    out.send(burst)
    time.sleep(0.005)`;

const outOfOrder = (numbers: number[]) => numbers.filter((number, i) => number <= (numbers[i - 1] ?? -1));

describe.each(cnis)("the fast path under load, %s", (cni) => {
  const lab = useLab({ cni, agents: { flags: FAST_PATH } });

  it("keeps bursts in order while shortcuts lapse, and hands most packets straight to the pod", async () => {
    const { nodeA, podOnA, client } = lab;
    const server = await podOnA.serve(9000, { protocol: "UDP", silent: true });
    await client.dial(podOnA.address(ipv4), 1);
    await client.run("ethtool", "--features", "eth0", "tx-udp-segmentation", "off");
    await nodeA.nft(
      `table netdev count {\nchain out {\ntype filter hook egress device ${podOnA.veth} priority 0\nudp dport 9000 counter\n}\n}`,
    );
    await client.run("python3", "-c", sendBursts(podOnA.address(ipv4), 9000));

    const numbers = (await server.received()).map(({ text }) => Number(text));
    // A busy receiver may overflow.
    expect(numbers.length).toBeGreaterThan((BURSTS * BURST) / 2);
    expect(outOfOrder(numbers)).toEqual([]);
    const transmitted = /packets (\d+)/.exec(await nodeA.run("nft", "list", "table", "netdev", "count"));
    expect(Number(transmitted?.[1])).toBeLessThan((BURSTS * BURST) / 4);
  });

  it.runIf(cni === "bridge")("keeps them in order when some outer headers report congestion", async () => {
    const server = await lab.podOnB.serve(9001, { protocol: "UDP", silent: true });
    await lab.client.dial(lab.podOnB.address(ipv4), 1);
    await addRules(
      lab.router,
      "bridge congest",
      "chain congest { type filter hook forward priority 0; udp dport 8472 numgen inc mod 50 == 49 ip ecn set ce; }",
    );
    await lab.client.run("python3", "-c", sendBursts(lab.podOnB.address(ipv4), 9001));
    const numbers = (await server.received()).map(({ text }) => Number(text));
    expect(numbers.length).toBeGreaterThan((BURSTS * BURST) / 2);
    expect(outOfOrder(numbers)).toEqual([]);
  });

  describe.runIf(cni === "routed")("with packets that come in batches, as from a NIC", () => {
    async function batchingPod() {
      const pod = await lab.addPod(lab.nodeA);
      await pod.run("ethtool", "--features", "eth0", "tx-udp-segmentation", "off", "tso", "off");
      await lab.nodeA.run("ethtool", "--features", pod.veth, "gro", "on");
      for (const family of families) await pod.dial(lab.podOnA.address(family), 1);
      return pod;
    }

    it.each(families)("carries them in order, $name", async (family) => {
      const [pod, port] = [await batchingPod(), 9100 + family.bits];
      const server = await lab.podOnA.serve(port, { protocol: "UDP", silent: true });
      const before = carriedBy(lab.nodeA);
      await pod.run("python3", "-c", sendBursts(lab.podOnA.address(family), port));
      expect(outOfOrder((await server.received()).map(({ text }) => Number(text)))).toEqual([]);
      expect(carriedBy(lab.nodeA) - before).toBeGreaterThan((BURSTS * BURST) / 2);
    });

    it.each(families)("takes no dropped packet for the one before it, $name", async (family) => {
      const [pod, port] = [await batchingPod(), 9300 + family.bits];
      const server = await lab.podOnA.serve(port, { protocol: "UDP", silent: true });
      // A macvlan cuts the burst up before the rule on eth0 sees it.
      const [address, via] = [lab.podOnA.address(family), family === ipv4 ? "169.254.9.9" : "fe80::9"];
      await pod.ip(
        "link add above link eth0 gso_max_segs 1 up type macvlan mode bridge",
        `neighbour add ${via} lladdr ee:ee:ee:ee:ee:ee dev above`,
        `route add ${address} via ${via} dev above onlink src ${pod.address(family)}`,
      );
      await pod.nft(
        "table netdev forge {\nchain out {\ntype filter hook egress device eth0 priority 0\nmeta l4proto udp @th,64,8 0x46 ether saddr set 02:00:00:00:0b:ad\n}\n}",
      );
      await lab.nodeA.nft(
        "table inet macs {\nchain in {\ntype filter hook prerouting priority -300\nether saddr 02:00:00:00:0b:ad drop\n}\n}",
      );
      await pod.run("python3", "-c", sendTrueThenForged(address, port));
      expect((await server.received()).map(({ text }) => text)).toEqual(["T"]);
    });
  });
});
