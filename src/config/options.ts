/** How a value is written. Each is checked by the schema of the same name in values.ts. */
export type Syntax =
  | "bool"
  | "text"
  | "path"
  | "list"
  | "integer"
  | "number"
  | "count"
  | "size"
  | "port"
  | "duration"
  | "interval"
  | "anything"
  | "ip"
  | "address"
  | "cidrPair"
  | "nodePortCidrs"
  | "externalCidrs"
  | "featureGates"
  | "portRange"
  | "localMode"
  | "proxyMode"
  | "scope"
  | "clientAddress"
  | "algorithm"
  | "replyPath"
  | "bit"
  | "objectName"
  | "xdpMode";

export interface OptionSpec {
  readonly syntax: Syntax;
  readonly flag?: string;
  /** The option's path in a KubeProxyConfiguration. With --config, the file alone counts, unless `flagWins`. */
  readonly field?: string;
  readonly flagWins?: true;
  /** The value's placeholder, and what the flag does. A flag without this stays out of --help. */
  readonly help?: readonly [string, string];
  /** What only the reference says, in Markdown. */
  readonly note?: string;
}

export interface IgnoredSpec extends OptionSpec {
  /** kube-proxy's default. A file that sets this same value gets no warning. */
  readonly usual?: string | number;
}

// biome-ignore format: one option to a row
/** The options that have a meaning here, in the order of --help. */
export const OPTIONS = {
  config: { syntax: "text", flag: "config", help: ["file", "a KubeProxyConfiguration, which replaces the flags that it has fields for"] },
  kubeconfig: { syntax: "text", flag: "kubeconfig", field: "clientConnection.kubeconfig", help: ["file", "how to reach the API server (default: the pod's service account)"] },
  master: { syntax: "text", flag: "master", help: ["url", "the API server's address, in place of the kubeconfig's"] },
  apiServersFile: { syntax: "path", flag: "api-servers-file", help: ["file", "more addresses of the API server, to try when the first fails"] },
  apiServersConfigMap: { syntax: "objectName", flag: "api-servers-configmap", help: ["namespace/name", "a ConfigMap in which to keep that file up to date"] },
  manifests: { syntax: "path", flag: "manifests", help: ["path", "read objects from a file or folder, not from an API server"] },
  hostname: { syntax: "text", flag: "hostname-override", field: "hostnameOverride", flagWins: true, help: ["name", "this Node's name (default: the hostname)"] },

  localMode: { syntax: "localMode", flag: "detect-local-mode", field: "detectLocalMode", help: ["mode", "how pods are told from outside clients: ClusterCIDR (default), NodeCIDR, BridgeInterface or InterfaceNamePrefix"] },
  clusterCidr: { syntax: "cidrPair", flag: "cluster-cidr", field: "clusterCIDR", help: ["cidrs", "the pods' CIDR, or an IPv4 and an IPv6 one (default: go by the device)"] },
  bridge: { syntax: "text", flag: "pod-bridge-interface", field: "detectLocal.bridgeInterface", help: ["name", "the pods' bridge, for BridgeInterface"] },
  prefix: { syntax: "text", flag: "pod-interface-name-prefix", field: "detectLocal.interfaceNamePrefix", help: ["prefix", "how pods' devices are named, for InterfaceNamePrefix"] },

  nodePortAddresses: { syntax: "nodePortCidrs", flag: "nodeport-addresses", field: "nodePortAddresses", help: ["cidrs", "which addresses serve NodePorts: any of CIDRs, primary, localhost and all (default)"], note: "In nftables mode the default is primary and loopback. A family that nothing names is not limited" },
  localhostNodePorts: { syntax: "bool", flag: "iptables-localhost-nodeports", field: "iptables.localhostNodePorts", help: ["", "serve NodePorts on loopback (default: true)"] },
  localhostHostPorts: { syntax: "bool", flag: "localhost-hostports", help: ["", "serve hostPorts on loopback (default: true)"] },
  externalIpCidrs: { syntax: "externalCidrs", flag: "external-ip-cidrs", help: ["cidrs", 'which externalIPs are honoured, or "none" (default: all)'], note: "See CVE-2020-8554" },
  featureGates: { syntax: "featureGates", flag: "feature-gates", field: "featureGates", help: ["gates", "AllowServiceExternalIPs=false honours no externalIP; other gates have no effect"] },
  guardServiceRange: { syntax: "bool", flag: "guard-service-range", help: ["", "stop packets for the Service range that no frontend takes (default: true)"] },
  masqueradeAll: { syntax: "bool", flag: "masquerade-all", field: "iptables.masqueradeAll", help: ["", "hide the client's address on all traffic to ClusterIPs"] },
  nftablesMasqueradeAll: { syntax: "bool", field: "nftables.masqueradeAll", note: "The same in nftables mode" },
  masqueradeBit: { syntax: "bit", flag: "iptables-masquerade-bit", field: "iptables.masqueradeBit", help: ["bit", "the bit of a packet's mark that asks for masquerade (default: 14)"] },
  nftablesMasqueradeBit: { syntax: "bit", field: "nftables.masqueradeBit", note: "The same in nftables mode" },
  serviceMetrics: { syntax: "bool", flag: "service-metrics", help: ["", "count each Service port's connections, failures and bytes in /metrics"] },
  xdp: { syntax: "xdpMode", flag: "xdp", help: ["mode", "forward outside traffic in the driver: off (default), auto or on"] },
  fastPath: { syntax: "bool", flag: "fast-path", help: ["", "let open flows skip the node's stack and its firewall, for a second at a time"] },
  socketLb: { syntax: "scope", flag: "socket-lb", help: ["scope", "whose TCP is resolved in connect(): all (default) or host"] },
  clientAddress: { syntax: "clientAddress", flag: "client-address", help: ["mode", "which backends see an outside client under policy Cluster: auto (default) for those on this node, keep for all, hide for none"] },
  clusterKeyFile: { syntax: "path", flag: "cluster-key-file", help: ["file", "the keys that all nodes share, without which no client's address is kept across nodes"] },
  clusterKeySecret: { syntax: "objectName", flag: "cluster-key-secret", help: ["namespace/name", "the Secret of that file, which gets a random key if it has none"] },
  algorithm: { syntax: "algorithm", flag: "algorithm", help: ["name", "how a backend is picked: random (default), maglev, round-robin or least-connections"] },
  ipvsScheduler: { syntax: "text", flag: "ipvs-scheduler", field: "ipvs.scheduler", note: "In IPVS mode, picks the [nearest algorithm](services.md#choose-an-algorithm)" },
  failover: { syntax: "bool", flag: "failover", help: ["", "probe backends that stop answering, and take them out"] },
  replyPath: { syntax: "replyPath", flag: "reply-path", help: ["way", "how replies to outside clients leave: auto (default), by the arrival device, to the sender's MAC address, or by route"] },
  natPorts: { syntax: "portRange", flag: "nat-port-range", help: ["first-last", "the only source ports for masquerade (default: any that is free)"] },

  healthzAddress: { syntax: "address", flag: "healthz-bind-address", field: "healthzBindAddress", help: ["ip:port", "/healthz and /livez; empty is off (default: 0.0.0.0:10256)"] },
  metricsAddress: { syntax: "address", flag: "metrics-bind-address", field: "metricsBindAddress", help: ["ip:port", "/metrics and /proxyMode; empty is off (default: 127.0.0.1:10249)"] },
  probeAddress: { syntax: "address", flag: "probe-bind-address", help: ["ip:port", "the kubelet's probes, which no other proxy can answer (default: off)"] },
  healthzPort: { syntax: "port", flag: "healthz-port", note: "Deprecated. The port for an address that has none; 0 is off" },
  metricsPort: { syntax: "port", flag: "metrics-port", note: "The same" },
  bindHardFail: { syntax: "bool", flag: "bind-address-hard-fail", field: "bindAddressHardFail", note: "Exit if the health or metrics port is taken, and do not retry every 5 s" },
  bindAddress: { syntax: "ip", flag: "bind-address", field: "bindAddress", note: "The node's primary address, in place of the Node's first" },
  verbosity: { syntax: "count", flag: "v", field: "logging.verbosity", flagWins: true, help: ["level", "4 or more adds debug lines to the log"] },
  mode: { syntax: "proxyMode", flag: "proxy-mode", field: "mode", note: "Which mode's settings and defaults apply" },
  syncPeriod: { syntax: "duration", flag: "iptables-sync-period", field: "iptables.syncPeriod", help: ["time", "health fails once an update has waited twice this (default: 30s)"] },
  ipvsSyncPeriod: { syntax: "duration", flag: "ipvs-sync-period", field: "ipvs.syncPeriod", note: "The same in IPVS mode" },
  nftablesSyncPeriod: { syntax: "duration", field: "nftables.syncPeriod", note: "The same in nftables mode" },

  tcpEstablished: { syntax: "duration", flag: "conntrack-tcp-timeout-established", field: "conntrack.tcpEstablishedTimeout", help: ["time", "idle limit of open TCP flows (default: 24h)"] },
  tcpCloseWait: { syntax: "duration", flag: "conntrack-tcp-timeout-close-wait", field: "conntrack.tcpCloseWaitTimeout", help: ["time", "of half-closed TCP flows (default: 1h)"] },
  udp: { syntax: "duration", flag: "conntrack-udp-timeout", field: "conntrack.udpTimeout", help: ["time", "of short UDP flows (default: 30s)"] },
  udpStream: { syntax: "duration", flag: "conntrack-udp-timeout-stream", field: "conntrack.udpStreamTimeout", help: ["time", "of UDP streams (default: 2m)"] },
  tcpBeLiberal: { syntax: "bool", flag: "conntrack-tcp-be-liberal", field: "conntrack.tcpBeLiberal", help: ["", "turn on the kernel's nf_conntrack_tcp_be_liberal"] },
  conntrackPerCore: { syntax: "count", flag: "conntrack-max-per-core", field: "conntrack.maxPerCore", help: ["count", "the kernel's conntrack entries per CPU (default: 32768); 0 leaves the size alone"] },
  conntrackMin: { syntax: "count", flag: "conntrack-min", field: "conntrack.min", help: ["count", "the least of those in all (default: 131072)"] },

  maxFrontends: { syntax: "size", flag: "max-frontends", help: ["count", "room for frontends (default: 262144)"], note: "Half as many Service ports fit" },
  maxBackends: { syntax: "size", flag: "max-backends", help: ["count", "room for backends (default: 524288)"], note: "An eighth may have failover, or least connections" },
  maxFlows: { syntax: "size", flag: "max-flows", help: ["count", "room for flows (default: 262144)"], note: "The least size of conntrack, unless `--conntrack-max-per-core` is 0" },
  maxAffinities: { syntax: "size", flag: "max-affinities", help: ["count", "room for clients with session affinity (default: 32768)"] },
  maxMaglevTables: { syntax: "size", flag: "max-maglev-tables", help: ["count", "room for Maglev tables, one for each port and family (default: 4096)"] },
  cgroupRoot: { syntax: "text", flag: "cgroup-root", help: ["dir", "the cgroup2 folder above every process of the node (default: found)"] },
  bpfRoot: { syntax: "text", flag: "bpf-root", help: ["dir", "a mounted bpffs (default: found)"] },

  drainTime: { syntax: "duration", flag: "drain-time", help: ["time", "how long a take-over from IPVS mode waits for open connections (default: 5m)"] },
  forceHandBack: { syntax: "bool", flag: "force-hand-back", help: ["", "hand back also what kube-proxy would not serve or guard"] },
  kubeProxyMetrics: { syntax: "address", flag: "kube-proxy-metrics-address", help: ["ip:port", "where to look for kube-proxy (default: 127.0.0.1:10249)"] },

  cleanup: { syntax: "bool", flag: "cleanup", help: ["", "the same as the cleanup command"] },
  initOnly: { syntax: "bool", flag: "init-only", help: ["", "write the kernel's conntrack settings, and exit"], note: "It also loads conntrack's module, and pins the programs of `keep`" },
  writeConfigTo: { syntax: "text", flag: "write-config-to", help: ["file", "write the options given as a KubeProxyConfiguration, and exit"] },
} as const satisfies Record<string, OptionSpec>;

export type OptionName = keyof typeof OPTIONS;

// biome-ignore format: one option to a row
/** The rest of kube-proxy 1.34's options. They are accepted so that its command line and its file still work. */
export const IGNORED: readonly IgnoredSpec[] = [
  { syntax: "text", flag: "boot-id-file" },
  { syntax: "text", flag: "machine-id-file" },
  { syntax: "duration", flag: "config-sync-period", field: "configSyncPeriod", usual: 900_000 },
  { syntax: "duration", flag: "iptables-min-sync-period", field: "iptables.minSyncPeriod", usual: 1000 },
  { syntax: "duration", flag: "ipvs-min-sync-period", field: "ipvs.minSyncPeriod", usual: 1000 },
  { syntax: "duration", field: "nftables.minSyncPeriod", usual: 1000 },
  { syntax: "list", flag: "ipvs-exclude-cidrs", field: "ipvs.excludeCIDRs" },
  { syntax: "bool", flag: "ipvs-strict-arp", field: "ipvs.strictARP" },
  { syntax: "duration", flag: "ipvs-tcp-timeout", field: "ipvs.tcpTimeout" },
  { syntax: "duration", flag: "ipvs-tcpfin-timeout", field: "ipvs.tcpFinTimeout" },
  { syntax: "duration", flag: "ipvs-udp-timeout", field: "ipvs.udpTimeout" },
  { syntax: "integer", flag: "kube-api-burst", field: "clientConnection.burst", usual: 10 },
  { syntax: "number", flag: "kube-api-qps", field: "clientConnection.qps", usual: 5 },
  { syntax: "text", flag: "kube-api-content-type", field: "clientConnection.contentType", usual: "application/vnd.kubernetes.protobuf" },
  { syntax: "text", field: "clientConnection.acceptContentTypes" },
  { syntax: "interval", flag: "log-flush-frequency", field: "logging.flushFrequency", usual: 5000 },
  { syntax: "anything", flag: "log-json-info-buffer-size", field: "logging.options.json.infoBufferSize", usual: "0" },
  { syntax: "bool", flag: "log-json-split-stream", field: "logging.options.json.splitStream" },
  { syntax: "anything", flag: "log-text-info-buffer-size", field: "logging.options.text.infoBufferSize", usual: "0" },
  { syntax: "bool", flag: "log-text-split-stream", field: "logging.options.text.splitStream" },
  { syntax: "text", flag: "logging-format", field: "logging.format", usual: "text" },
  { syntax: "anything", flag: "vmodule", field: "logging.vmodule" },
  { syntax: "integer", flag: "oom-score-adj", field: "oomScoreAdj", usual: -999 },
  { syntax: "bool", flag: "profiling", field: "enableProfiling" },
  { syntax: "text", flag: "show-hidden-metrics-for-version", field: "showHiddenMetricsForVersion" },
  { syntax: "text", field: "portRange" },
  { syntax: "bool", field: "windowsRunAsService" },
  { syntax: "bool", field: "winkernel.enableDSR" },
  { syntax: "bool", field: "winkernel.forwardHealthCheckVip" },
  { syntax: "text", field: "winkernel.networkName" },
  { syntax: "text", field: "winkernel.rootHnsEndpointName" },
  { syntax: "text", field: "winkernel.sourceVip" },
];

export const ALL_OPTIONS: readonly OptionSpec[] = [...Object.values(OPTIONS), ...IGNORED];

/** Repeating such a flag adds to it. Of any other, the last one counts. */
export function isList(syntax: Syntax): boolean {
  return ["list", "nodePortCidrs", "externalCidrs", "featureGates"].includes(syntax);
}
