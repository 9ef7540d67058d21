{{/* Refuses what would stop the agent, before a rollout has taken it from any node. The schema has the simpler checks. */}}

{{/* Takes the name of a value, and its items. */}}
{{- define "fairlead.checkCidrs" -}}
{{- $octet := "0*(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])" }}
{{- $ipv4 := printf "(%s\\.){3}%s" $octet $octet }}
{{- $groups := "([0-9a-f]{1,4}(:[0-9a-f]{1,4}){0,6})?" }}
{{- $ipv6 := printf "([0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|%s::%s|::ffff:%s" $groups $groups $ipv4 }}
{{- $cidr := printf "^(%s/0*(3[0-2]|[12]?[0-9])|(?i:%s)/0*(12[0-8]|1[01][0-9]|[1-9]?[0-9]))$" $ipv4 $ipv6 }}
{{- range .items }}
  {{- if not (or (has . ($.words | default list)) (regexMatch $cidr (toString . | trim))) }}
    {{- fail (printf "%s has %q, which is not a CIDR. Write it as 10.244.0.0/16 or fd00::/56." $.name (toString .)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the name of a value, the flag that it stands for, its text, and a pattern for that if the flag has one. */}}
{{- define "fairlead.checkValue" -}}
{{- $items := splitList "," (toString .text) | compact }}
{{- if and .pattern .text (not (regexMatch .pattern (toString .text))) }}
  {{- fail (printf "%s has %q, which is no value of --%s. It must match %s." .name (toString .text) .flag .pattern) }}
{{- else if eq .flag "cluster-cidr" }}
  {{- include "fairlead.checkCidrs" (dict "name" .name "items" $items) }}
  {{- if or (gt (len $items) 2) (and (eq (len $items) 2) (eq (contains ":" (first $items)) (contains ":" (last $items)))) }}
    {{- fail (printf "%s has two CIDRs of one family. Give one CIDR, or one IPv4 and one IPv6." .name) }}
  {{- end }}
{{- else if eq .flag "nodeport-addresses" }}
  {{- include "fairlead.checkCidrs" (dict "name" .name "items" $items "words" (list "primary" "localhost" "all")) }}
{{- else if eq .flag "external-ip-cidrs" }}
  {{- include "fairlead.checkCidrs" (dict "name" .name "items" $items "words" (list "none")) }}
{{- end }}
{{- end }}

{{- define "fairlead.checkExtraArgs" -}}
{{- $known := .Files.Get "files/flags.yaml" | fromYaml }}
{{- $awaited := "" }}
{{- range .Values.extraArgs }}
  {{- $flag := include "fairlead.flagOf" . }}
  {{- if and $flag (not (hasKey $known.replacedByFile $flag)) }}
    {{- fail (printf "extraArgs has %q, which is not a flag of the agent. Give each flag and value as --name=value." .) }}
  {{- else if hasPrefix "healthz-" $flag }}
    {{- fail (printf "extraArgs has %q, and the chart sets that address. Set healthzPort instead." .) }}
  {{- else if hasPrefix "metrics-" $flag }}
    {{- fail (printf "extraArgs has %q, and the PodMonitor would not follow it. Set metricsPort and exposeMetrics instead." .) }}
  {{- else if eq $flag "probe-bind-address" }}
    {{- fail (printf "extraArgs has %q, and the probes would not follow it. Set probePort instead." .) }}
  {{- else if eq $flag "config" }}
    {{- fail (printf "extraArgs has %q, but the pod has no such file. Put its fields under the value config instead." .) }}
  {{- else if eq $flag "bpf-root" }}
    {{- fail (printf "extraArgs has %q, but the chart keeps the state in the node's /sys/fs/bpf. Leave the flag out." .) }}
  {{- else if not (or $flag $awaited) }}
    {{- fail (printf "extraArgs has %q, which belongs to no flag. Give each flag and value as --name=value." .) }}
  {{- end }}
  {{- $text := $flag | empty | ternary . (regexReplaceAll "^[^=]*=?" . "") }}
  {{- $owner := $flag | default $awaited }}
  {{- include "fairlead.checkValue" (dict "name" "extraArgs" "flag" $owner "text" $text "pattern" (get $known.patterns $owner)) }}
  {{- $awaited = contains "=" . | ternary "" $flag }}
{{- end }}
{{- end }}

{{- define "fairlead.checks" -}}
{{- range list "probePort" "drainSeconds" "kubeProxyMetricsAddress" "clusterKey" "logLevel" }}
  {{- if kindIs "invalid" (index $.Values .) }}
    {{- fail (printf "%s has no value. To upgrade from 0.1.0, use --reset-then-reuse-values in place of --reuse-values." .) }}
  {{- end }}
{{- end }}
{{- if and .Values.takeOver .Values.handBack }}
  {{- fail "takeOver and handBack are both set. To go back to kube-proxy, add --set takeOver=false." }}
{{- end }}
{{- $tag := toString .Values.image.tag }}
{{- if and (has $tag (list "0.1.0" "0.2.0")) (not .Values.image.digest) }}
  {{- fail (printf "image.tag is %s, whose agent lacks the flags that this chart gives it. Set it to %s." $tag .Chart.AppVersion) }}
{{- end }}
{{- range $prefix, $values := dict "" .Values "config." (.Values.config | default dict) }}
  {{- $addresses := join "," ($values.nodePortAddresses | default list) }}
  {{- include "fairlead.checkValue" (dict "name" (print $prefix "clusterCIDR") "flag" "cluster-cidr" "text" ($values.clusterCIDR | default "")) }}
  {{- include "fairlead.checkValue" (dict "name" (print $prefix "nodePortAddresses") "flag" "nodeport-addresses" "text" $addresses) }}
{{- end }}
{{- $modes := get (.Files.Get "files/flags.yaml" | fromYaml).patterns "proxy-mode" }}
{{- include "fairlead.checkValue" (dict "name" "config.mode" "flag" "proxy-mode" "text" ((.Values.config).mode | default "") "pattern" $modes) }}
{{- if gt (regexFind "[0-9]+$" .Values.kubeProxyMetricsAddress | atoi) 65535 }}
  {{- fail (printf "kubeProxyMetricsAddress is %s, whose port is past 65535." .Values.kubeProxyMetricsAddress) }}
{{- end }}
{{- include "fairlead.checkExtraArgs" . }}
{{- end }}
