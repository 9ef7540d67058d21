{{/*
The agent's flags and config file. An upgrade with --reuse-values lacks the values that its release did not have,
so each of those has its default here too.
*/}}

{{- define "fairlead.healthzAddress" -}}
0.0.0.0:{{ int .Values.healthzPort }}
{{- end }}

{{- define "fairlead.metricsAddress" -}}
{{ .Values.podMonitor.enabled | ternary "0.0.0.0" "127.0.0.1" }}:{{ int .Values.metricsPort }}
{{- end }}

{{- define "fairlead.probePort" -}}
{{- $port := .Values.probePort | default 10276 | int }}
{{- if has $port (list 10249 10256 (int .Values.healthzPort) (int .Values.metricsPort)) }}
{{- fail (printf "probePort is %d, which is a health or metrics port of the agent or of kube-proxy. Choose another." $port) }}
{{- end }}
{{- $port }}
{{- end }}

{{/* --config replaces flags, so with a file the chart's own settings have to be in it. */}}
{{- define "fairlead.config" -}}
{{- $config := omit .Values.config "clientConnection" "hostnameOverride" }}
{{- $_ := set $config "apiVersion" "kubeproxy.config.k8s.io/v1alpha1" }}
{{- $_ = set $config "kind" "KubeProxyConfiguration" }}
{{- $_ = set $config "healthzBindAddress" (include "fairlead.healthzAddress" .) }}
{{- $_ = set $config "metricsBindAddress" (include "fairlead.metricsAddress" .) }}
{{- with .Values.clusterCIDR }}{{ $_ = set $config "clusterCIDR" . }}{{ end }}
{{- with .Values.nodePortAddresses }}{{ $_ = set $config "nodePortAddresses" . }}{{ end }}
{{- $caches := or .Values.fastPath (ne .Values.xdp "off") }}
{{- if $caches }}{{ $_ = set $config "conntrack" (merge (dict "tcpBeLiberal" true) ($config.conntrack | default dict)) }}{{ end }}
{{- toYaml $config }}
{{- end }}

{{/* The flags that named values stand for, as a YAML mapping. A value that is empty has none. */}}
{{- define "fairlead.namedFlags" -}}
{{- $caches := or .Values.fastPath (ne .Values.xdp "off") }}
{{- $flags := dict
  "algorithm" .Values.algorithm
  "client-address" .Values.clientAddress
  "cluster-cidr" .Values.clusterCIDR
  "conntrack-tcp-be-liberal" ($caches | empty | ternary "" "true")
  "fast-path" (.Values.fastPath | empty | ternary "" "true")
  "failover" (.Values.failover | empty | ternary "" "true")
  "max-flows" (.Values.maxFlows | empty | ternary "" (.Values.maxFlows | int | toString))
  "nodeport-addresses" (join "," .Values.nodePortAddresses)
  "reply-path" .Values.replyPath
  "socket-lb" .Values.socketLB
  "v" (get (dict "info" "0" "debug" "4") (.Values.logLevel | default ""))
  "xdp" (eq .Values.xdp "off" | ternary "" .Values.xdp) }}
{{- range $flag, $value := $flags }}{{ if not $value }}{{ $_ := unset $flags $flag }}{{ end }}{{ end }}
{{- toYaml $flags }}
{{- end }}

{{/* The name of the flag that a word of extraArgs gives, if it gives one. */}}
{{- define "fairlead.flagOf" -}}
{{ regexFind "^(--[^=]+|-v$|-v=)" . | trimAll "-=" | replace "_" "-" }}
{{- end }}

{{/* extraArgs, less the flags that a named value has set, as a YAML list. */}}
{{- define "fairlead.extraArgs" -}}
{{- $named := include "fairlead.namedFlags" . | fromYaml }}
{{- $isValue := false }}
{{- range .Values.extraArgs }}
{{- $flag := include "fairlead.flagOf" . }}
{{- if hasPrefix "healthz-" $flag }}
{{- fail (printf "extraArgs has %q, and the chart sets that address. Set healthzPort instead." .) }}
{{- else if hasPrefix "metrics-" $flag }}
{{- fail (printf "extraArgs has %q, and the PodMonitor would not follow it. Set metricsPort and podMonitor.enabled instead." .) }}
{{- else if eq $flag "probe-bind-address" }}
{{- fail (printf "extraArgs has %q, and the probes would not follow it. Set probePort instead." .) }}
{{- else if eq $flag "config" }}
{{- fail (printf "extraArgs has %q, but the pod has no such file. Put its fields under the value config instead." .) }}
{{- else if eq $flag "bpf-root" }}
{{- fail (printf "extraArgs has %q, but the chart keeps the state in the node's /sys/fs/bpf. Leave the flag out." .) }}
{{- end }}
{{- if $isValue }}
{{- $isValue = false }}
{{- else if hasKey $named $flag }}
{{- $isValue = not (contains "=" .) }}
{{- else }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fairlead.flagsWithFields" -}}
{{ .Files.Get "files/flags-with-fields.txt" | trim | splitList "\n" | toYaml }}
{{- end }}

{{- define "fairlead.args" -}}
- --master={{ include "fairlead.apiServer" . }}
- --hostname-override=$(NODE_NAME)
- --bpf-root=/host/bpf
- --cluster-key-file=/etc/fairlead-key/keys
- --probe-bind-address=127.0.0.1:{{ include "fairlead.probePort" . }}
{{- $inFile := list }}
{{- if .Values.config }}
{{- $inFile = include "fairlead.flagsWithFields" . | fromYamlArray }}
- --config=/etc/fairlead/config.yaml
{{- else }}
- --healthz-bind-address={{ include "fairlead.healthzAddress" . }}
- --metrics-bind-address={{ include "fairlead.metricsAddress" . }}
{{- end }}
{{- include "fairlead.extraArgs" . }}
{{- range $flag, $value := include "fairlead.namedFlags" . | fromYaml }}
{{- if not (has $flag $inFile) }}
- {{ printf "--%s=%s" $flag $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* What take-over and hand-back share. */}}
{{- define "fairlead.migrationArgs" -}}
- --drain-time={{ kindIs "invalid" .Values.drainSeconds | ternary 300 .Values.drainSeconds | int }}s
- {{ printf "--kube-proxy-metrics-address=%s" (.Values.kubeProxyMetricsAddress | default "127.0.0.1:10249") | quote }}
{{- end }}
