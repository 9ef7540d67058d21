/** Which devices --reply-path applies to. */
import type { ReplyPath } from "../../datapath/maps/layout.ts";
import type { Link } from "../../native.ts";
import type { DevicePlan, Network } from "../../plan/devices.ts";

/** A device that clients reach the node by. A bridge gets their requests by its ports. */
export interface Nic {
  readonly link: Link;
  readonly ports: readonly Link[];
}

const GLOBAL_SCOPE = 0;

/** Such a device only adds an address to the NIC below it, as for keepalived's VIP. */
function sharesNic({ kind, peerElsewhere }: Link): boolean {
  return /^(mac|ip)v(lan|tap)$/.test(kind) && !peerElsewhere;
}

/** Tunnels do not count, nor does a bridge that has only pods and tunnels on it. */
function clientFacingNics(devices: readonly DevicePlan[], network: Network): Nic[] {
  const wired = devices.filter(({ link, entry }) => link.up && !entry.tunnel && !sharesNic(link));
  const withRole = (role: DevicePlan["entry"]["role"]): Link[] =>
    wired.filter(({ entry }) => entry.role === role).map(({ link }) => link);
  const isRouted = ({ index }: Link): boolean =>
    network.defaultDevices?.includes(index) ||
    network.addresses.some((address) => address.index === index && address.scope === GLOBAL_SCOPE);
  const ports = withRole("uplink_port");
  return withRole("uplink")
    .filter(isRouted)
    .map((link) => ({ link, ports: ports.filter(({ master }) => master === link.index) }))
    .filter((nic) => nic.link.kind !== "bridge" || nic.ports.length > 0);
}

/** With one NIC, plain routing already does what `device` asks for. So `auto` and `device` come to the same. */
export function steeredNics(
  way: ReplyPath | "auto",
  devices: readonly DevicePlan[],
  network: Network,
): Nic[] {
  const nics = way === "route" ? [] : clientFacingNics(devices, network);
  return way === "sender" || nics.length > 1 ? nics : [];
}
