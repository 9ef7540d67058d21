import type { Timeouts } from "../datapath/maps/layout.ts";
import { HASH_SIZE, type Sysctls } from "../host/sysctls.ts";
import type { Values } from "./user-input.ts";

const PREFIX = "/proc/sys/net/netfilter/nf_conntrack_";

/** Zero means "leave it". A fraction is rounded up, since a timeout of 0 would end every flow at once. */
function seconds(milliseconds: number | undefined): number | undefined {
  return milliseconds ? Math.ceil(milliseconds / 1000) : undefined;
}

export function flowTimeouts(values: Values): Timeouts {
  return {
    tcpOpening: 120,
    tcpEstablished: seconds(values.tcpEstablished) ?? 86400,
    tcpHalfClosed: seconds(values.tcpCloseWait) ?? 3600,
    // As long as Linux stays in TIME_WAIT.
    tcpClosed: 60,
    udp: seconds(values.udp) ?? 30,
    udpStream: seconds(values.udpStream) ?? 120,
    tcpUnackedData: 300,
    tcpUnackedFin: 120,
  };
}

/** Once either number is set, the other gets kube-proxy's default. */
function tableSize({ conntrackPerCore, conntrackMin }: Values, cpus: number): number | undefined {
  if (conntrackPerCore === 0 || (conntrackPerCore === undefined && !conntrackMin)) return undefined;
  return Math.min(Math.max((conntrackPerCore ?? 32768) * cpus, conntrackMin ?? 131072), 2 ** 31 - 1);
}

/** The kernel's conntrack still serves the CNI, so it gets what the operator set, and no defaults. */
export function conntrackSysctls(values: Values, cpus: number): Sysctls {
  const size = tableSize(values, cpus);
  const wanted = {
    [`${PREFIX}max`]: size,
    [HASH_SIZE]: size && Math.floor(size / 4),
    [`${PREFIX}tcp_timeout_established`]: seconds(values.tcpEstablished),
    [`${PREFIX}tcp_timeout_close_wait`]: seconds(values.tcpCloseWait),
    [`${PREFIX}tcp_be_liberal`]: Number(values.tcpBeLiberal ?? false),
    [`${PREFIX}udp_timeout`]: seconds(values.udp),
    [`${PREFIX}udp_timeout_stream`]: seconds(values.udpStream),
  };
  return Object.fromEntries(Object.entries(wanted).flatMap(([path, n]) => (n ? [[path, String(n)]] : [])));
}
