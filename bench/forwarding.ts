/** What it costs a node to pass a UDP packet from outside on to a backend on another node. */
import { onOutsideLink } from "../test/lab/addresses.ts";
import { tablesOf } from "../test/lab/maps.ts";
import { quiet } from "./cpus.ts";
import { NODE_PORT, POD_B, PORTS, range } from "./objects.ts";
import { progress } from "./progress.ts";
import { type Recorder, rotated } from "./samples.ts";
import { Stand } from "./stand.ts";
import { startClient, startFlood, type Tool } from "./tools.ts";

export interface Forwarder {
  readonly name: string;
  readonly stand: Stand;
  /** "route" is the floor: packets for the pod's own address. */
  readonly by: "route" | "proxy" | "xdp";
}

/** As in tools/flood.h. */
const FLOWS = 1000;
const FRAMES = 64_000;

interface Course {
  /** The router's devices that frames leave by, and are dropped at. */
  readonly devices: readonly [out: string, sink: string];
  readonly firstPort: number;
  readonly to: readonly [address: string, port: number];
}

async function flood({ lab }: Stand, { devices, firstPort, to }: Course): Promise<Tool> {
  const { router, outside, nodeA } = lab;
  const mac = JSON.parse(await nodeA.run("ip", "--json", "link", "show", "eth0"))[0].address;
  const blanks = [`/run/netns/${outside.namespace}`, onOutsideLink(1).IPv4];
  const frames = [mac, outside.addresses.IPv4, firstPort, ...to, POD_B.address];
  return startFlood(router, lab.folder, [...blanks, ...devices, ...frames].map(String));
}

/** The router sends frames to node-a, and drops them as they come back on their way to node-b. */
async function prepare({ stand, by }: Forwarder): Promise<Tool> {
  const { router, outside, nodeA } = stand.lab;
  const [address, port] = by === "route" ? [POD_B.address, PORTS.echo] : [nodeA.addresses.IPv4, NODE_PORT];
  await router.ip(`route add ${POD_B.address} via ${nodeA.addresses.IPv4}`);
  // Only a veth that polls, as a NIC does, takes XDP frames.
  await nodeA.run("ethtool", "--features", "eth0", "gro", "on");
  const firstPort = await (await startClient(outside)).tell("flows", FLOWS, port, address).number();
  return flood(stand, { devices: [nodeA.name, nodeA.name], firstPort, to: [address, port] });
}

/** The same generator and sink, with nothing but a veth pair between them. */
async function prepareEmpty(): Promise<Tool> {
  const stand = await Stand.open();
  await stand.lab.router.ip("link add near up type veth peer name far", "link set far up");
  return flood(stand, { devices: ["near", "far"], firstPort: 1, to: [POD_B.address, 1] });
}

/** A packet that was lost on the way still cost its time, and counts against those that arrived. */
async function nanoseconds(name: string, sender: Tool): Promise<number> {
  const [arrived = 0, ms = 0] = await sender.tell(FRAMES).numbers();
  if (arrived < 0.95 * FRAMES) throw new Error(`${name} forwarded only ${arrived} of ${FRAMES} packets.`);
  return (ms * 1e6) / arrived;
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
  await quiet();
  for (const round of range(rounds)) {
    const overhead = await nanoseconds("The generator", empty);
    record("packetTotal", "generator and sink alone", overhead);
    for (const { name, sender } of rotated(floods, round)) {
      const total = await nanoseconds(name, sender);
      record("packetTotal", name, total);
      record("packet", name, total - overhead);
      record("packetRate", name, 1000 / (total - overhead));
    }
  }
  for (const { name, stand } of floods.filter(({ by }) => by === "xdp")) {
    const share = Number(tablesOf(stand.lab.nodeA).xdp_packets.get(0)) / (rounds * FRAMES);
    if (share < 0.95) throw new Error(`XDP carried only ${share} of the packets of ${name}.`);
  }
}
