# The agent's flags. `make reference` writes this file.
patterns:
  algorithm: ^(random|maglev|round-robin|least-connections)$
  bind-address-hard-fail: ^(?i:1|t|true|0|f|false)$
  cleanup: ^(?i:1|t|true|0|f|false)$
  client-address: ^(auto|hide|keep)$
  config-sync-period: ^0$|[0-9.][a-zµμ]+$
  conntrack-max-per-core: ^ *[-+]?[0-9]
  conntrack-min: ^ *[-+]?[0-9]
  conntrack-tcp-be-liberal: ^(?i:1|t|true|0|f|false)$
  conntrack-tcp-timeout-close-wait: ^0$|[0-9.][a-zµμ]+$
  conntrack-tcp-timeout-established: ^0$|[0-9.][a-zµμ]+$
  conntrack-udp-timeout: ^0$|[0-9.][a-zµμ]+$
  conntrack-udp-timeout-stream: ^0$|[0-9.][a-zµμ]+$
  detect-local-mode: ^(ClusterCIDR|NodeCIDR|BridgeInterface|InterfaceNamePrefix)$
  drain-time: ^0$|[0-9.][a-zµμ]+$
  failover: ^(?i:1|t|true|0|f|false)$
  fast-path: ^(?i:1|t|true|0|f|false)$
  force-hand-back: ^(?i:1|t|true|0|f|false)$
  guard-service-range: ^(?i:1|t|true|0|f|false)$
  healthz-port: ^ *[-+]?[0-9]
  init-only: ^(?i:1|t|true|0|f|false)$
  iptables-localhost-nodeports: ^(?i:1|t|true|0|f|false)$
  iptables-masquerade-bit: ^ *[-+]?[0-9]
  iptables-min-sync-period: ^0$|[0-9.][a-zµμ]+$
  iptables-sync-period: ^0$|[0-9.][a-zµμ]+$
  ipvs-min-sync-period: ^0$|[0-9.][a-zµμ]+$
  ipvs-strict-arp: ^(?i:1|t|true|0|f|false)$
  ipvs-sync-period: ^0$|[0-9.][a-zµμ]+$
  ipvs-tcp-timeout: ^0$|[0-9.][a-zµμ]+$
  ipvs-tcpfin-timeout: ^0$|[0-9.][a-zµμ]+$
  ipvs-udp-timeout: ^0$|[0-9.][a-zµμ]+$
  kube-api-burst: ^ *[-+]?[0-9]
  localhost-hostports: ^(?i:1|t|true|0|f|false)$
  log-json-split-stream: ^(?i:1|t|true|0|f|false)$
  log-text-split-stream: ^(?i:1|t|true|0|f|false)$
  masquerade-all: ^(?i:1|t|true|0|f|false)$
  max-affinities: ^ *[-+]?[0-9]
  max-backends: ^ *[-+]?[0-9]
  max-flows: ^ *[-+]?[0-9]
  max-frontends: ^ *[-+]?[0-9]
  max-maglev-tables: ^ *[-+]?[0-9]
  metrics-port: ^ *[-+]?[0-9]
  oom-score-adj: ^ *[-+]?[0-9]
  profiling: ^(?i:1|t|true|0|f|false)$
  proxy-mode: ^(iptables|ipvs|nftables)$
  reply-path: ^(auto|device|sender|route)$
  service-metrics: ^(?i:1|t|true|0|f|false)$
  socket-lb: ^(all|host)$
  v: ^ *[-+]?[0-9]
  xdp: ^(off|auto|on)$
replacedByFile:
  algorithm: false
  api-servers-configmap: false
  api-servers-file: false
  bind-address: true
  bind-address-hard-fail: true
  boot-id-file: false
  bpf-root: false
  cgroup-root: false
  cleanup: false
  client-address: false
  cluster-cidr: true
  cluster-key-file: false
  cluster-key-secret: false
  config: false
  config-sync-period: true
  conntrack-max-per-core: true
  conntrack-min: true
  conntrack-tcp-be-liberal: true
  conntrack-tcp-timeout-close-wait: true
  conntrack-tcp-timeout-established: true
  conntrack-udp-timeout: true
  conntrack-udp-timeout-stream: true
  detect-local-mode: true
  drain-time: false
  external-ip-cidrs: false
  failover: false
  fast-path: false
  feature-gates: true
  force-hand-back: false
  guard-service-range: false
  healthz-bind-address: true
  healthz-port: false
  hostname-override: false
  init-only: false
  iptables-localhost-nodeports: true
  iptables-masquerade-bit: true
  iptables-min-sync-period: true
  iptables-sync-period: true
  ipvs-exclude-cidrs: true
  ipvs-min-sync-period: true
  ipvs-scheduler: true
  ipvs-strict-arp: true
  ipvs-sync-period: true
  ipvs-tcp-timeout: true
  ipvs-tcpfin-timeout: true
  ipvs-udp-timeout: true
  kube-api-burst: true
  kube-api-content-type: true
  kube-api-qps: true
  kube-proxy-metrics-address: false
  kubeconfig: true
  localhost-hostports: false
  log-flush-frequency: true
  log-json-info-buffer-size: true
  log-json-split-stream: true
  log-text-info-buffer-size: true
  log-text-split-stream: true
  logging-format: true
  machine-id-file: false
  manifests: false
  masquerade-all: true
  master: false
  max-affinities: false
  max-backends: false
  max-flows: false
  max-frontends: false
  max-maglev-tables: false
  metrics-bind-address: true
  metrics-port: false
  nat-port-range: false
  nodeport-addresses: true
  oom-score-adj: true
  pod-bridge-interface: true
  pod-interface-name-prefix: true
  probe-bind-address: false
  profiling: true
  proxy-mode: true
  reply-path: false
  service-metrics: false
  show-hidden-metrics-for-version: true
  socket-lb: false
  v: false
  vmodule: true
  write-config-to: false
  xdp: false
