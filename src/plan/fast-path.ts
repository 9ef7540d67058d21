import type { Hook } from "../native.ts";
import type { DevicePlan } from "./devices.ts";

/** What a shortcut may do with a device. bpf/legacy/fast/maps.h describes the fields. */
export interface FastDevice {
  readonly bridge: number;
  readonly from: boolean;
  readonly past: boolean;
  readonly peer: boolean;
}

/** These send a frame as it is, with no need of its route. A physical device has no kind. */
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
 * A shortcut skips all that comes after our program at ingress, so no one else may have a program there. At egress it
 * skips a device only if that has no qdisc, and no other work to do.
 */
export function planFastDevices(
  devices: readonly DevicePlan[],
  hasWork: (index: number, hook: Hook) => boolean,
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
      const isBare = link.qdisc === "noqueue" && !hasWork(link.index, "egress");
      const device: FastDevice = {
        bridge: entry.bridgePort ? link.master : 0,
        from: !isBridge && aboveIt && !hasWork(link.index, "ingress"),
        past: isBridge && isBare,
        peer: link.kind === "veth" && link.peerElsewhere && entry.role === "pod" && isBare,
      };
      return [link.index, device];
    }),
  );
}
