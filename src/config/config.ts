import { hostname } from "node:os";
import type { Timeouts } from "../datapath/layout.ts";
import { DEFAULT_LIMITS, type Limits } from "../datapath/sizes.ts";
import { Fault } from "../fault.ts";
import type { BindAddress } from "../health/http.ts";
import { canonicalCidr, familyOf } from "../model/address.ts";
import type { NodePolicy } from "../plan/node.ts";
import type { PlanOptions } from "../sync/planner.ts";

export interface Config extends NodePolicy, PlanOptions, Limits {
  readonly kubeconfig: string | undefined;
  readonly manifests: string | undefined;
  readonly cgroupRoot: string | undefined;
  readonly bpfRoot: string | undefined;
  readonly healthzAddress: BindAddress;
  readonly metricsAddress: BindAddress;
  readonly syncPeriodMs: number;
  readonly podSockets: boolean;
  readonly masqueradeAll: boolean;
  readonly natPorts: readonly [number, number];
  readonly timeouts: Timeouts;
}

export interface Flags {
  readonly kubeconfig?: string;
  readonly hostnameOverride?: string;
  readonly clusterCidr?: string;
  readonly cgroupRoot?: string;
  readonly bpfRoot?: string;
  readonly manifests?: string;
  readonly socketLb?: string;
  readonly maxFlows?: string;
  readonly natPortRange?: string;
}

function clusterCidrs(flag: string): string[] {
  const cidrs = flag.split(",").map((text) => {
    const cidr = canonicalCidr(text);
    if (cidr === undefined)
      throw new Fault(`--cluster-cidr: ${JSON.stringify(text)} is not a CIDR. Write it as 10.244.0.0/16.`);
    return cidr;
  });
  if (new Set(cidrs.map(familyOf)).size < cidrs.length) {
    throw new Fault("--cluster-cidr has two CIDRs of one family. Give one CIDR, or one IPv4 and one IPv6.");
  }
  return cidrs;
}

function maxFlows(flag: string): number {
  if (!/^[1-9]\d{1,6}$/.test(flag)) throw new Fault("--max-flows must be a number from 10 to 9999999.");
  return Number(flag);
}

function natPorts(flag: string): [number, number] {
  const [first = 0, last = 0] = /^(\d+)-(\d+)$/.exec(flag)?.slice(1).map(Number) ?? [];
  if (first < 1 || last < first || last > 65535)
    throw new Fault("--nat-port-range must be two ports, as in 12000-29999.");
  return [first, last];
}

export function configFrom(flags: Flags): Config {
  if (flags.manifests === "") throw new Fault("--manifests is empty. Name a file or a folder.");
  if (flags.manifests && flags.kubeconfig) {
    throw new Fault("--manifests and --kubeconfig are two sources of Services. Give only one.");
  }
  return {
    ...DEFAULT_LIMITS,
    maxFlows: maxFlows(flags.maxFlows ?? String(DEFAULT_LIMITS.maxFlows)),
    nodeName: (flags.hostnameOverride?.trim() || hostname()).toLowerCase(),
    kubeconfig: flags.kubeconfig,
    manifests: flags.manifests,
    cgroupRoot: flags.cgroupRoot,
    bpfRoot: flags.bpfRoot,
    podDetection: flags.clusterCidr
      ? { by: "cidrs", cidrs: clusterCidrs(flags.clusterCidr) }
      : { by: "device" },
    nodePortAddresses: [],
    localhostNodePorts: true,
    localhostHostPorts: true,
    externalIpCidrs: undefined,
    healthzAddress: { host: "0.0.0.0", port: 10256 },
    metricsAddress: { host: "127.0.0.1", port: 10249 },
    syncPeriodMs: 30_000,
    podSockets: flags.socketLb !== "host",
    masqueradeAll: false,
    natPorts: natPorts(flags.natPortRange ?? "12000-29999"),
    timeouts: {
      tcpOpening: 120,
      tcpEstablished: 86400,
      tcpHalfClosed: 3600,
      tcpClosed: 30,
      udp: 30,
      udpStream: 120,
    },
  };
}
