import { cpus, hostname } from "node:os";
import type { SyncOptions } from "../agent/options.ts";
import type { DatapathOptions } from "../datapath/datapath.ts";
import { DEFAULT_LIMITS, type Limits } from "../datapath/maps/sizes.ts";
import type { Sysctls } from "../host/sysctls.ts";
import type { BindAddress } from "../http/server.ts";
import { familyOf, isLoopback, UNSPECIFIED } from "../model/address.ts";
import type { PodDetection } from "../plan/devices.ts";
import { chooseAlgorithm } from "./algorithm.ts";
import { conntrackDefaults, conntrackSysctls, flowTimeouts } from "./conntrack.ts";
import type { Flags } from "./flags.ts";
import { InvalidConfig } from "./invalid.ts";
import { UserInput, type Values } from "./user-input.ts";

export interface Config extends SyncOptions, DatapathOptions, Limits {
  readonly kubeconfig: string | undefined;
  readonly master: string | undefined;
  readonly cgroupRoot: string | undefined;
  readonly bpfRoot: string | undefined;
  readonly clusterKeyFile: string | undefined;
  readonly clusterKeySecret: Values["clusterKeySecret"];
  readonly apiServersFile: string | undefined;
  readonly apiServersConfigMap: Values["apiServersConfigMap"];
  /** Undefined turns the server off. */
  readonly healthzAddress: BindAddress | undefined;
  readonly metricsAddress: BindAddress | undefined;
  readonly probeAddress: BindAddress | undefined;
  /** Otherwise a port that is taken is tried again. */
  readonly bindHardFail: boolean;
  readonly defaultSysctls: Sysctls;
  readonly drainMs: number;
  readonly forceHandBack: boolean;
  readonly logLevel: "info" | "debug";
  readonly warnings: readonly string[];
  /** Set if an IPVS scheduler chose it. */
  readonly whyAlgorithm: string | undefined;
  /** Each of these three runs a one-off job in place of the agent. */
  readonly cleanup: boolean;
  readonly initOnly: boolean;
  readonly writeConfig: { readonly path: string; readonly fields: ReadonlyMap<string, unknown> } | undefined;
}

const SYNC_PERIOD_MS = 30_000;
const MASQUERADE_BIT = 14;
const DRAIN_MS = 300_000;
const USUAL_METRICS: BindAddress = { host: "127.0.0.1", port: 10249 };
/** A longer delay overflows a timer, which then fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;
/** Kubernetes' own convention. Clusters commonly run at 2. */
const DEBUG_VERBOSITY = 4;

function nodeName(input: UserInput): string {
  const name = (input.values.hostname || hostname()).trim().toLowerCase();
  if (name === "") input.refuse("hostname", "the name is blank. Give this Node's name.");
  return name;
}

function source(input: UserInput): Pick<Config, "kubeconfig" | "master" | "manifests"> {
  const { kubeconfig, master, manifests } = input.values;
  if (master && !URL.canParse(master.includes("://") ? master : `https://${master}`))
    input.refuse("master", "this is not a URL. Write it as https://192.168.0.1:6443.");
  if (manifests === undefined)
    return { kubeconfig: kubeconfig || undefined, master: master || undefined, manifests };
  // kubeadm's file always names a kubeconfig, and must be usable with --manifests too.
  const rival = (master && "--master") || (kubeconfig && !input.fromFile && "--kubeconfig");
  if (rival) input.refuse("manifests", `this and ${rival} are two sources of Services. Give only one.`);
  return { kubeconfig: undefined, master: undefined, manifests };
}

function podDetection(input: UserInput): PodDetection {
  const { localMode = "ClusterCIDR", clusterCidr } = input.values;
  if (localMode === "NodeCIDR") return { by: "node-cidrs" };
  if (localMode === "ClusterCIDR")
    return clusterCidr?.length ? { by: "cidrs", cidrs: clusterCidr } : { by: "device" };
  const by = localMode === "BridgeInterface" ? "bridge" : "prefix";
  const name = input.values[by] ?? "";
  if (name === "") input.refuse("localMode", `${localMode} needs a name. Set ${input.nameOf(by)}.`);
  return { by, name };
}

/** `port` is from a deprecated flag: it serves an address that has none, and 0 turns the server off. */
function listenOn(
  value: Values["healthzAddress"],
  usual: BindAddress,
  port?: number,
): BindAddress | undefined {
  if (value?.host === null || port === 0) return undefined;
  return { host: value?.host ?? usual.host, port: value?.port ?? port ?? usual.port };
}

function servers(
  input: UserInput,
): Pick<Config, "healthzAddress" | "metricsAddress" | "probeAddress" | "bindHardFail" | "nodeIP"> {
  const { bindAddress = UNSPECIFIED.IPv4, healthzAddress, metricsAddress, probeAddress } = input.values;
  // kube-proxy takes its defaults from a file's bindAddress, and not from the flag's.
  const ipv6 = input.fromFile && familyOf(bindAddress) === "IPv6";
  const ports: Values = input.fromFile ? {} : input.values;
  for (const name of ["healthzPort", "metricsPort"] as const) {
    if (input.values[name] !== ports[name]) input.ignore(name);
  }
  return {
    bindHardFail: input.values.bindHardFail ?? false,
    nodeIP:
      bindAddress === UNSPECIFIED[familyOf(bindAddress)] || isLoopback(bindAddress) ? undefined : bindAddress,
    healthzAddress: listenOn(
      healthzAddress,
      { host: ipv6 ? "::" : "0.0.0.0", port: 10256 },
      ports.healthzPort,
    ),
    metricsAddress: listenOn(
      metricsAddress,
      ipv6 ? { ...USUAL_METRICS, host: "::1" } : USUAL_METRICS,
      ports.metricsPort,
    ),
    probeAddress: probeAddress && listenOn(probeAddress, { host: "127.0.0.1", port: 10276 }),
  };
}

/** There is one datapath, but kube-proxy's mode still says which of the operator's settings were in force. */
function modeSection({
  values: { mode = "iptables" },
  fromFile,
}: UserInput): "iptables" | "ipvs" | "nftables" {
  return mode === "nftables" && !fromFile ? "iptables" : mode;
}

function syncPeriodMs(input: UserInput): number {
  const names = { iptables: "syncPeriod", ipvs: "ipvsSyncPeriod", nftables: "nftablesSyncPeriod" } as const;
  const chosen = names[modeSection(input)];
  for (const name of Object.values(names)) {
    if (name !== chosen && (input.values[name] || SYNC_PERIOD_MS) !== SYNC_PERIOD_MS) input.ignore(name);
  }
  const period = input.values[chosen];
  if (period === 0 && !input.fromFile) input.refuse(chosen, "the period is 0. Give one such as 30s.");
  return Math.min(period || SYNC_PERIOD_MS, MAX_TIMER_MS);
}

function masqueradeAll(input: UserInput): boolean {
  const nftables = modeSection(input) === "nftables";
  const other = nftables ? "masqueradeAll" : "nftablesMasqueradeAll";
  if (input.values[other]) input.ignore(other);
  return input.values[nftables ? "nftablesMasqueradeAll" : "masqueradeAll"] ?? false;
}

function masqueradeBit(input: UserInput): number {
  const nftables = modeSection(input) === "nftables";
  const other = nftables ? "masqueradeBit" : "nftablesMasqueradeBit";
  if ((input.values[other] ?? MASQUERADE_BIT) !== MASQUERADE_BIT) input.ignore(other);
  return input.values[nftables ? "nftablesMasqueradeBit" : "masqueradeBit"] ?? MASQUERADE_BIT;
}

/**
 * nftables mode serves NodePorts only on the primary address by default, and replacing it must not open
 * more. Loopback is safe to add.
 */
function nodePortAddresses({ nodePortAddresses, mode }: Values): readonly string[] {
  const limits = nodePortAddresses ?? [];
  return mode === "nftables" && limits.every((limit) => limit === "primary")
    ? ["primary", "127.0.0.0/8", "::1/128"]
    : limits;
}

function whatIsServed(
  input: UserInput,
): Pick<
  Config,
  | "nodePortAddresses"
  | "localhostNodePorts"
  | "localhostHostPorts"
  | "allowExternalIps"
  | "externalIpCidrs"
  | "guardServiceRange"
> {
  const { values } = input;
  const { AllowServiceExternalIPs, ...otherGates } = values.featureGates ?? {};
  for (const gate of Object.keys(otherGates)) input.ignore("featureGates", gate);
  return {
    nodePortAddresses: nodePortAddresses(values),
    localhostNodePorts: values.localhostNodePorts ?? true,
    localhostHostPorts: values.localhostHostPorts ?? true,
    allowExternalIps: AllowServiceExternalIPs ?? true,
    externalIpCidrs: values.externalIpCidrs?.filter((cidr) => cidr !== "none"),
    guardServiceRange: values.guardServiceRange ?? true,
  };
}

function howItIsServed(
  values: Values,
): Pick<
  Config,
  | "xdp"
  | "fastPath"
  | "podSockets"
  | "clientAddress"
  | "clusterKeyFile"
  | "failover"
  | "replyPath"
  | "masqueradePorts"
> {
  return {
    xdp: values.xdp ?? "off",
    fastPath: values.fastPath ?? false,
    podSockets: values.socketLb !== "host",
    clientAddress: values.clientAddress ?? "auto",
    clusterKeyFile: values.clusterKeyFile,
    failover: values.failover ?? false,
    replyPath: values.replyPath ?? "auto",
    masqueradePorts: values.natPorts,
  };
}

function limits(values: Values): Limits {
  return {
    maxFrontends: values.maxFrontends ?? DEFAULT_LIMITS.maxFrontends,
    maxBackends: values.maxBackends ?? DEFAULT_LIMITS.maxBackends,
    maxFlows: values.maxFlows ?? DEFAULT_LIMITS.maxFlows,
    maxAffinities: values.maxAffinities ?? DEFAULT_LIMITS.maxAffinities,
    maxMaglevTables: values.maxMaglevTables ?? DEFAULT_LIMITS.maxMaglevTables,
  };
}

/** A misspelt field is only a warning, but it belongs with the errors when there are any. */
function isMisspelling(warning: string): boolean {
  return warning.includes("Did you mean");
}

/** Throws InvalidConfig with every problem that the flags and the file have. */
export function configFrom(flags: Flags): Config {
  const input = new UserInput(flags);
  const { values } = input;
  const algorithm = chooseAlgorithm(input);
  const config: Omit<Config, "warnings"> = {
    nodeName: nodeName(input),
    ...source(input),
    ...servers(input),
    ...limits(values),
    syncPeriodMs: syncPeriodMs(input),
    masqueradeAll: masqueradeAll(input),
    masqueradeBit: masqueradeBit(input),
    ...whatIsServed(input),
    podDetection: podDetection(input),
    clusterKeySecret: values.clusterKeySecret,
    apiServersFile: values.apiServersFile,
    apiServersConfigMap: values.apiServersConfigMap,
    cgroupRoot: values.cgroupRoot,
    bpfRoot: values.bpfRoot,
    serviceMetrics: values.serviceMetrics ?? false,
    ...howItIsServed(values),
    ...algorithm,
    timeouts: flowTimeouts(values),
    sysctls: conntrackSysctls(values, cpus().length),
    defaultSysctls: conntrackDefaults(values, cpus().length),
    drainMs: values.drainTime ?? DRAIN_MS,
    forceHandBack: values.forceHandBack ?? false,
    kubeProxyMetrics: listenOn(values.kubeProxyMetrics, USUAL_METRICS) ?? USUAL_METRICS,
    logLevel: (values.verbosity ?? 0) >= DEBUG_VERBOSITY ? "debug" : "info",
    cleanup: values.cleanup ?? false,
    initOnly: values.initOnly ?? false,
    writeConfig: values.writeConfigTo ? { path: values.writeConfigTo, fields: input.fields } : undefined,
  };
  if (input.problems.length > 0)
    throw new InvalidConfig([...input.problems, ...input.warnings.filter(isMisspelling)]);
  return { ...config, warnings: input.warnings };
}
