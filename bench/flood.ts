/** Sends UDP frames through node-a by tools/flood.c, and times them. */
import { onOutsideLink } from "../test/lab/addresses.ts";
import { POD_B } from "./objects.ts";
import { Testbed } from "./testbed.ts";
import { startFlood, type Tool } from "./tools.ts";

interface Course {
  /** The router's devices that frames leave by, and are dropped at. */
  readonly devices: readonly [out: string, sink: string];
  readonly firstPort: number;
  readonly to: readonly [address: string, port: number];
  /** Sends each frame from a new client, beginning at this address. */
  readonly churnFrom?: string;
}

export async function flood({ lab }: Testbed, { devices, firstPort, to, churnFrom }: Course): Promise<Tool> {
  const { router, outside, nodeA } = lab;
  const mac = JSON.parse(await nodeA.run("ip", "--json", "link", "show", "eth0"))[0].address;
  const blanks = [`/run/netns/${outside.namespace}`, onOutsideLink(1).IPv4];
  const frames = [
    mac,
    churnFrom ?? outside.addresses.IPv4,
    firstPort,
    ...to,
    POD_B.address,
    churnFrom ? 1 : 0,
  ];
  return startFlood(router, lab.folder, [...blanks, ...devices, ...frames].map(String));
}

/** The same generator and sink, with nothing but a veth pair between them. */
export async function prepareEmpty(): Promise<Tool> {
  const testbed = await Testbed.open();
  await testbed.lab.router.ip("link add near up type veth peer name far", "link set far up");
  return flood(testbed, { devices: ["near", "far"], firstPort: 1, to: [POD_B.address, 1] });
}

/** A packet that was lost on the way still cost its time, and counts against those that arrived. */
export async function nanoseconds(name: string, sender: Tool, frames: number): Promise<number> {
  const [arrived = 0, ms = 0] = await sender.tell(frames).numbers();
  if (arrived < 0.95 * frames) throw new Error(`${name} forwarded only ${arrived} of ${frames} packets.`);
  return (ms * 1e6) / arrived;
}
