/** What it costs a node to pass a UDP packet from outside on to a backend on another node. */

import { setTimeout as sleep } from "node:timers/promises";
import { tablesOf } from "../test/lab/maps.ts";
import { untilIdle } from "./cpus.ts";
import { flood, nanoseconds, prepareEmpty } from "./flood.ts";
import { NODE_PORT, POD_B, PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { type Recorder, rotated } from "./samples.ts";
import type { Testbed } from "./testbed.ts";
import { startClient, type Tool } from "./tools.ts";

export interface Forwarder {
  readonly name: string;
  readonly testbed: Testbed;
  /** "route" is the floor: packets for the pod's own address. */
  readonly by: "route" | "proxy" | "xdp";
}

/** As in tools/flood.h. */
const FLOWS = 1000;
const FRAMES = 64_000;
/** Whole batches, in which no flow comes twice. */
const ONE_EACH = 960;

/** The router sends frames to node-a, and drops them as they come back on their way to node-b. */
async function prepare({ testbed, by }: Forwarder): Promise<Tool> {
  const { router, outside, nodeA } = testbed.lab;
  const [address, port] = by === "route" ? [POD_B.address, PORTS.echo] : [nodeA.addresses.IPv4, NODE_PORT];
  await router.ip(`route add ${POD_B.address} via ${nodeA.addresses.IPv4}`);
  // Only a veth that polls, as a NIC does, takes XDP frames.
  await nodeA.run("ethtool", "--features", "eth0", "gro", "on");
  const firstPort = await (await startClient(outside)).tell("flows", FLOWS, port, address).number();
  return flood(testbed, { devices: [nodeA.name, nodeA.name], firstPort, to: [address, port] });
}

export async function measureForwarding(
  forwarders: readonly Forwarder[],
  rounds: number,
  record: Recorder,
): Promise<void> {
  progress("Forwarding");
  const empty = await prepareEmpty();
  const floods: (Forwarder & { sender: Tool })[] = [];
  for (const forwarder of forwarders) floods.push({ ...forwarder, sender: await prepare(forwarder) });
  await untilIdle();
  for (const round of range(rounds)) {
    const overhead = await nanoseconds("The generator", empty, FRAMES);
    record("packetTotal", "generator and sink alone", overhead);
    for (const { name, sender } of rotated(floods, round)) {
      const total = await nanoseconds(name, sender, FRAMES);
      record("packetTotal", name, total);
      record("packet", name, total - overhead);
      record("packetRate", name, 1000 / (total - overhead));
    }
  }
  for (const { name, testbed } of floods.filter(({ by }) => by === "xdp")) {
    const share = Number(tablesOf(testbed.lab.nodeA).xdp_packets.get(0)) / (rounds * FRAMES);
    if (share < 0.95) throw new Error(`XDP carried only ${share} of the packets of ${name}.`);
  }
  for (const round of range(rounds)) {
    await sleep(1000);
    const overhead = await nanoseconds("The generator", empty, ONE_EACH);
    for (const { name, sender } of rotated(floods, round))
      record("slowPacket", name, (await nanoseconds(name, sender, ONE_EACH)) - overhead);
  }
  for (const { testbed } of forwarders) await testbed.lab.close();
}
