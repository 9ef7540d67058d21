image:
  # No image is published yet. Build one, and name it here.
  repository: localhost/fairlead
  # Empty: the chart's appVersion.
  tag: ""
  # It wins over the tag.
  digest: ""
  # As in a pod.
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

apiServer:
  # Where every node reaches the API server without a Service. Empty: asked of the cluster.
  host: ""
  # Empty: the port that was found, or 6443 if host is set.
  port: null

# The pods' range, or one of each family. With --set, write the comma as `\,`. Empty: kube-proxy's.
clusterCIDR: ""

# As --nodeport-addresses. Empty: kube-proxy's, or else all.
nodePortAddresses: []

# As --client-address: "auto", "keep" or "hide".
clientAddress: ""

clusterKey:
  # A Secret with the entry "keys". Empty: the first agent makes a random key.
  existingSecret: ""

# As --algorithm: "random", "maglev", "round-robin" or "least-connections".
algorithm: ""

# As --failover.
failover: false

# As --fast-path. Firewalls and their counters then miss most packets.
fastPath: false

# As --xdp, in quotes. Attaching resets some NICs. "off" counts as not set.
xdp: "off"

# As --reply-path: "auto", "device", "sender" or "route".
replyPath: ""

# As --socket-lb: "all" or "host".
socketLB: ""

# As --max-flows.
maxFlows: null

# "info" or "debug".
logLevel: ""

# More flags for the agent.
extraArgs: []

# Fields of a KubeProxyConfiguration. They replace every flag in extraArgs that has a field.
# The chart sets the kubeconfig, the node's name and the health and metrics addresses.
config: {}

# Adds the container that opens a DROP policy in legacy iptables.
iptablesLegacy: true

# For /healthz and /livez.
healthzPort: 10256

# For the kubelet's probes, on localhost.
probePort: 10276

# For /metrics, on localhost.
metricsPort: 10249

# Opens that port on every address, with no authentication, and adds prometheus.io annotations.
exposeMetrics: false

# As --service-metrics. Each node then has about 20 series for each Service port in use.
serviceMetrics: false

podMonitor:
  # Opens it too, and adds a PodMonitor.
  enabled: false
  # For your Prometheus' selector.
  labels: {}

alerts:
  # Adds a PrometheusRule.
  enabled: false
  # For your Prometheus' selector.
  labels: {}

dashboard:
  # Adds a ConfigMap with a Grafana dashboard.
  enabled: false
  # For Grafana's sidecar.
  labels:
    grafana_dashboard: "1"

# No limit, since the kernel charges the maps to the pod.
resources:
  requests:
    cpu: 50m
    memory: 224Mi

# The nodes that get an agent. One that stops matching keeps its programs.
nodeSelector:
  kubernetes.io/os: linux

# As in a pod.
affinity: {}

# As in a pod.
tolerations:
  - operator: Exists

# As in a pod.
priorityClassName: system-node-critical

# The chart's own win.
podAnnotations: {}

# The chart's own win.
podLabels: {}

# How many nodes change their agent at once.
maxUnavailable: 10%

# Removes kube-proxy's rules wherever it has stopped.
takeOver: false

# Gives every node back to kube-proxy.
handBack: false

# As --force-hand-back.
forceHandBack: false

# As --drain-time.
drainSeconds: 300

# kube-proxy's metricsBindAddress.
kubeProxyMetricsAddress: 127.0.0.1:10249

# Removes Fairlead from every node's kernel. Services stop answering.
uninstall: false
