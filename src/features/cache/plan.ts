import type { Hook } from "../../native.ts";
import type { DevicePlan } from "../../plan/devices.ts";
import type { FastDevice } from "./maps.ts";

/** What must not be skipped on a device: someone else's tc program on a hook, or work that a veth with no offloads does. */
export type Work = Hook | "offloads";

/** The kinds of device that send a frame as it is, with no need of its route. A physical device has no kind. */
const KINDS: ReadonlySet<string> = new Set([
  "",
  "veth",
  "tun",
  "bond",
  "team",
  "vlan",
  "bridge",
  "vxlan",
  "geneve",
]);

/**
 * Nothing is cached that another tc program judges. A device is skipped only if it has no qdisc, and no other work
 * to do.
 */
export function planFastDevices(
  devices: readonly DevicePlan[],
  hasWork: (index: number, work: Work) => boolean,
): Map<number, FastDevice> {
  const usable = devices.filter(
    ({ link, entry }) =>
      KINDS.has(link.kind) && !link.external && !entry.headerless && entry.role !== "loopback",
  );
  return new Map(
    usable.map(({ link, entry }) => {
      // A bridge hides the port that a packet came in by.
      const isBridge = link.kind === "bridge";
      const aboveIt = link.master === 0 || (entry.bridgePort && !hasWork(link.master, "ingress"));
      const to = !hasWork(link.index, "egress") && !(entry.bridgePort && hasWork(link.master, "egress"));
      const isBare = to && link.qdisc === "noqueue" && !hasWork(link.index, "offloads");
      const device: FastDevice = {
        bridge: entry.bridgePort ? link.master : 0,
        from: !isBridge && aboveIt && !hasWork(link.index, "ingress"),
        past: isBridge && isBare,
        peer: link.kind === "veth" && link.peerElsewhere && entry.role === "pod" && isBare,
        to,
        tunnel: link.kind === "vxlan" && isBare,
      };
      return [link.index, device];
    }),
  );
}
