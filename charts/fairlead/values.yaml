image:
  # No image is published yet. Build one, and name it here.
  repository: localhost/fairlead
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Where every node reaches the API server without a Service. Empty: asked of the cluster at install time.
apiServer:
  host: ""
  # Empty: the port that was found, or 6443 if host is set.
  port: null

# The pods' range, or one of each family with a comma between.
# Empty: kube-proxy's at the install. With none, a pod is whatever comes in by a pod's veth or tap.
clusterCIDR: ""

# "auto" or "on" forwards outside traffic in the uplinks' drivers. Attaching resets some NICs.
xdp: "off"

# Which backends see an outside client under policy Cluster: "auto" (the default) for those on the node that it reached,
# "keep" for all, and "hide" for none, as with kube-proxy.
clientAddress: ""

# What nodes sign a client's address with.
clusterKey:
  # A Secret in the release's namespace, with the entry "keys". Empty: the first agent makes a random key.
  existingSecret: ""

# How a backend is picked: "random", "maglev", "round-robin" or "least-connections".
# Empty: random, or with a config in IPVS mode the nearest to its scheduler.
algorithm: ""

# Probe backends that stop answering, and take them out within two seconds.
failover: false

# Let open flows skip the node's stack, for a second at a time. Firewalls and their counters then miss most packets.
# This also sets nf_conntrack_tcp_be_liberal, tcp_ignore_invalid_rst and tcp_timeout_unacknowledged.
fastPath: false

# A small container that opens a DROP policy in legacy iptables for Services. Nodes with only iptables-nft need none.
iptablesLegacy: true

# How a reply to an outside client leaves: by the arrival "device", to the "sender"'s MAC address, or by "route".
# "auto" (the default) is "device" on a node with several NICs that face clients, and otherwise "route".
replyPath: ""

# "host" leaves pods' TCP to the packet path, for meshes and pods with a network of their own.
socketLB: ""

# The addresses that serve NodePorts: any of CIDRs, "primary", "localhost" and "all".
# Empty: kube-proxy's at the install, or else all.
nodePortAddresses: []

# Room for flows on each node. Empty: 262144.
maxFlows: null

# "info" or "debug". Empty: info.
logLevel: ""

# More flags for the agent, such as --masquerade-all. A value of the same meaning that is set above wins.
extraArgs: []

# Fields of a KubeProxyConfiguration. As in kube-proxy, they replace every flag in extraArgs that has a field.
# The chart sets the kubeconfig, the node's name and the health and metrics addresses itself.
config: {}

# The node's port for /healthz and /livez.
healthzPort: 10256

# The node's port for the kubelet's probes, on localhost. kube-proxy may hold the other two.
probePort: 10276

# The node's port for /metrics. It is on localhost only, unless exposeMetrics or podMonitor is enabled.
metricsPort: 10249

# Opens that port on every address of the node, and gives the pods the annotations prometheus.io/scrape and /port.
exposeMetrics: false

podMonitor:
  # Needs the Prometheus Operator. Opens the metrics port on every address of the node.
  enabled: false
  # The labels by which your Prometheus selects PodMonitors.
  labels: {}

alerts:
  # A PrometheusRule. Needs the Prometheus Operator.
  enabled: false
  # The labels by which your Prometheus selects rules.
  labels: {}

dashboard:
  # A ConfigMap with a Grafana dashboard.
  enabled: false
  # The labels by which Grafana's sidecar finds dashboards.
  labels:
    grafana_dashboard: "1"

# Measured with 1,000 Services.
# There is no limit: the kernel charges the maps to the pod, and they grow with Services and flows.
resources:
  requests:
    cpu: 50m
    memory: 224Mi

# The nodes that get an agent.
nodeSelector:
  kubernetes.io/os: linux

affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
podAnnotations: {}
podLabels: {}

# How many nodes change their agent at once: a number or a percentage.
maxUnavailable: 10%

# Removes kube-proxy's rules from each node, once kube-proxy has stopped there and the agent serves.
takeOver: false

# Gives each node back to kube-proxy, once that serves there. The label fairlead/hand-back does so for one node.
handBack: false

# Hands back also what kube-proxy would not serve or guard. For one node, give that label the value "force".
forceHandBack: false

# How long a take-over from IPVS mode waits for open connections.
drainSeconds: 300

# kube-proxy's metricsBindAddress. A hand-back, and a node that has lost its agent, look for kube-proxy there.
kubeProxyMetricsAddress: 127.0.0.1:10249

# Removes Fairlead from the kernel of every node, in place of running it. Services stop answering.
uninstall: false
