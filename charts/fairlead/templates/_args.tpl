{{/* The agent's flags and config file. */}}

{{- define "fairlead.healthzAddress" -}}
0.0.0.0:{{ int .Values.healthzPort }}
{{- end }}

{{- define "fairlead.metricsAddress" -}}
{{ or .Values.podMonitor.enabled .Values.exposeMetrics | empty | not | ternary "0.0.0.0" "127.0.0.1" }}:{{ int .Values.metricsPort }}
{{- end }}

{{- define "fairlead.probePort" -}}
{{- $port := int .Values.probePort }}
{{- if has $port (list 10249 10256 (int .Values.healthzPort) (int .Values.metricsPort)) }}
{{- fail (printf "probePort is %d, which is a health or metrics port of the agent or of kube-proxy. Choose another." $port) }}
{{- end }}
{{- $port }}
{{- end }}

{{/* --config replaces flags, so with a file the chart's own settings have to be in it. */}}
{{- define "fairlead.config" -}}
{{- $config := omit (deepCopy .Values.config) "clientConnection" "hostnameOverride" }}
{{- include "fairlead.inheritInto" (dict "root" . "config" $config) }}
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
  "service-metrics" (.Values.serviceMetrics | empty | ternary "" "true")
  "socket-lb" .Values.socketLB
  "v" (get (dict "info" "0" "debug" "4") .Values.logLevel)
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
{{- if $isValue }}
{{- $isValue = false }}
{{- else if hasKey $named $flag }}
{{- $isValue = not (contains "=" .) }}
{{- else }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fairlead.args" -}}
- --master={{ include "fairlead.apiServer" . }}
- --hostname-override=$(NODE_NAME)
- --bpf-root=/host/bpf
- --cluster-key-file=/etc/fairlead-key/keys
{{- if not .Values.clusterKey.existingSecret }}
- --cluster-key-secret={{ .Release.Namespace }}/fairlead-cluster-key
{{- end }}
- --api-servers-file=/etc/fairlead-api-servers/addresses
- --api-servers-configmap={{ .Release.Namespace }}/fairlead-api-servers
- --probe-bind-address=127.0.0.1:{{ include "fairlead.probePort" . }}
{{- $inFile := dict }}
{{- if .Values.config }}
{{- $inFile = (.Files.Get "files/flags.yaml" | fromYaml).replacedByFile }}
- --config=/etc/fairlead/config.yaml
{{- else }}
- --healthz-bind-address={{ include "fairlead.healthzAddress" . }}
- --metrics-bind-address={{ include "fairlead.metricsAddress" . }}
{{- end }}
- {{ printf "--kube-proxy-metrics-address=%s" .Values.kubeProxyMetricsAddress | quote }}
{{- include "fairlead.extraArgs" . }}
{{- range $flag, $value := merge (include "fairlead.namedFlags" . | fromYaml) (include "fairlead.inheritedFlags" . | fromYaml) }}
{{- if not (get $inFile $flag) }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- end }}
