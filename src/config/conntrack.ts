import type { Timeouts } from "../datapath/maps/layout.ts";
import { DEFAULT_LIMITS } from "../datapath/maps/sizes.ts";
import { CONNTRACK, HASH_SIZE, type Sysctls } from "../host/sysctls.ts";
import type { Values } from "./user-input.ts";

const KUBE_PROXY = {
  perCore: 32768,
  min: 131072,
  mostByCores: 1_048_576,
  establishedSeconds: 86400,
  closeWaitSeconds: 3600,
} as const;

/** Zero means "leave it". A fraction is rounded up, since a timeout of 0 would end every flow at once. */
function seconds(milliseconds: number | undefined): number | undefined {
  return milliseconds ? Math.ceil(milliseconds / 1000) : undefined;
}

export function flowTimeouts(values: Values): Timeouts {
  return {
    tcpEstablished: seconds(values.tcpEstablished) ?? KUBE_PROXY.establishedSeconds,
    tcpHalfClosed: seconds(values.tcpCloseWait) ?? KUBE_PROXY.closeWaitSeconds,
    // As long as Linux stays in TIME_WAIT.
    tcpClosed: 60,
    udp: seconds(values.udp) ?? 30,
    udpStream: seconds(values.udpStream) ?? 120,
    // Seven heartbeats at the usual interval.
    sctp: 210,
  };
}

function tableSize(
  { conntrackPerCore, conntrackMin, maxFlows }: Values,
  cpus: number,
): Record<string, number> {
  if (conntrackPerCore === 0) return {};
  const byCores = Math.min((conntrackPerCore ?? KUBE_PROXY.perCore) * cpus, KUBE_PROXY.mostByCores);
  const wanted = Math.max(byCores, conntrackMin ?? KUBE_PROXY.min, maxFlows ?? DEFAULT_LIMITS.maxFlows);
  const size = Math.min(wanted, 2 ** 31 - 1);
  return { [`${CONNTRACK}max`]: size, [HASH_SIZE]: Math.floor(size / 4) };
}

function setsSize({ conntrackPerCore, conntrackMin, maxFlows }: Values): boolean {
  return conntrackPerCore !== undefined || Boolean(conntrackMin || maxFlows);
}

function withoutZeros(wanted: Record<string, number | undefined>): Sysctls {
  return Object.fromEntries(Object.entries(wanted).flatMap(([path, n]) => (n ? [[path, String(n)]] : [])));
}

function forCache(values: Values): Record<string, number> {
  return {
    // The last data that conntrack sees of a connection may be acknowledged by a cached segment.
    [`${CONNTRACK}tcp_timeout_unacknowledged`]: flowTimeouts(values).tcpEstablished,
    // Once it has missed 2 GB, conntrack would take a reset's sequence number for an old one.
    [`${CONNTRACK}tcp_ignore_invalid_rst`]: 1,
  };
}

/** What the operator set. */
export function conntrackSysctls(values: Values, cpus: number): Sysctls {
  return withoutZeros({
    ...(setsSize(values) ? tableSize(values, cpus) : {}),
    [`${CONNTRACK}tcp_timeout_established`]: seconds(values.tcpEstablished),
    [`${CONNTRACK}tcp_timeout_close_wait`]: seconds(values.tcpCloseWait),
    [`${CONNTRACK}tcp_be_liberal`]: Number(values.tcpBeLiberal ?? false),
    ...(values.fastPath || (values.xdp ?? "off") !== "off" ? forCache(values) : {}),
    [`${CONNTRACK}udp_timeout`]: seconds(values.udp),
    [`${CONNTRACK}udp_timeout_stream`]: seconds(values.udpStream),
  });
}

/** What kube-proxy would set where the operator has set nothing. */
export function conntrackDefaults(values: Values, cpus: number): Sysctls {
  const unlessSet = (given: number | undefined, usual: number): number => (given === undefined ? usual : 0);
  return withoutZeros({
    ...(setsSize(values) ? {} : tableSize(values, cpus)),
    [`${CONNTRACK}tcp_timeout_established`]: unlessSet(values.tcpEstablished, KUBE_PROXY.establishedSeconds),
    [`${CONNTRACK}tcp_timeout_close_wait`]: unlessSet(values.tcpCloseWait, KUBE_PROXY.closeWaitSeconds),
  });
}
