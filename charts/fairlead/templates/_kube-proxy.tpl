{{/* What the chart takes from the cluster's kube-proxy. helm template cannot ask the cluster, and finds nothing. */}}

{{/* Takes the root and a kind. Gives the file of that kind in kubeadm's or EKS's ConfigMaps, as YAML. */}}
{{- define "fairlead.kubeProxyFile" -}}
{{- $found := dict }}
{{- range $name := list "kube-proxy" "kube-proxy-config" }}
  {{- range $text := (lookup "v1" "ConfigMap" "kube-system" $name).data }}
    {{- $file := fromYaml $text }}
    {{- if eq (toString $file.kind) $.kind }}{{ $found = $file }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $found }}
{{- end }}

{{/*
kube-proxy's settings that close a port or hide a client, as a YAML mapping of flags. They are read when the DaemonSet is
made, and kept in an annotation of it: an upgrade must not open a port because kube-proxy's ConfigMap has gone.
*/}}
{{- define "fairlead.inherited" -}}
{{- $present := lookup "apps/v1" "DaemonSet" .Release.Namespace "fairlead" }}
{{- if not $present }}
  {{- $file := include "fairlead.kubeProxyFile" (dict "kind" "KubeProxyConfiguration") | fromYaml }}
  {{- $nftables := eq (toString $file.mode) "nftables" }}
  {{- $addresses := join "," ($file.nodePortAddresses | default list) }}
  {{- if and $nftables (has $addresses (list "" "primary")) }}{{ $addresses = "primary,localhost" }}{{ end }}
  {{- $flags := dict }}
  {{- with $addresses }}{{ $_ := set $flags "nodeport-addresses" . }}{{ end }}
  {{- if ($nftables | ternary $file.nftables $file.iptables | default dict).masqueradeAll }}
    {{- $_ := set $flags "masquerade-all" true }}
  {{- end }}
  {{- if eq (toString ($file.iptables).localhostNodePorts) "false" }}
    {{- $_ := set $flags "iptables-localhost-nodeports" false }}
  {{- end }}
  {{- if and $file.clusterCIDR (eq ($file.detectLocalMode | default "ClusterCIDR") "ClusterCIDR") }}
    {{- $_ := set $flags "cluster-cidr" $file.clusterCIDR }}
  {{- end }}
  {{- toJson $flags }}
{{- else }}
  {{- $present | dig "metadata" "annotations" "fairlead/from-kube-proxy" "{}" }}
{{- end }}
{{- end }}

{{/* Those of them that no value sets. */}}
{{- define "fairlead.inheritedFlags" -}}
{{- $flags := include "fairlead.inherited" . | fromYaml }}
{{- range $flag, $_ := include "fairlead.namedFlags" . | fromYaml }}{{ $_ = unset $flags $flag }}{{ end }}
{{- with $config := .Values.config }}
  {{- $section := eq (toString .mode) "nftables" | ternary .nftables .iptables | default dict }}
  {{- if .nodePortAddresses }}{{ $_ := unset $flags "nodeport-addresses" }}{{ end }}
  {{- if .clusterCIDR }}{{ $_ := unset $flags "cluster-cidr" }}{{ end }}
  {{- if kindIs "bool" $section.masqueradeAll }}{{ $_ := unset $flags "masquerade-all" }}{{ end }}
  {{- if kindIs "bool" (.iptables).localhostNodePorts }}{{ $_ := unset $flags "iptables-localhost-nodeports" }}{{ end }}
{{- else }}
  {{- range .Values.extraArgs }}{{ $_ := unset $flags (include "fairlead.flagOf" .) }}{{ end }}
{{- end }}
{{- toYaml $flags }}
{{- end }}

{{/* Takes the root and a config, into which it puts the same. */}}
{{- define "fairlead.inheritInto" -}}
{{- $config := .config }}
{{- range $flag, $value := include "fairlead.inheritedFlags" .root | fromYaml }}
  {{- if eq $flag "nodeport-addresses" }}
    {{- $_ := set $config "nodePortAddresses" (splitList "," $value) }}
  {{- else if eq $flag "cluster-cidr" }}
    {{- $_ := set $config "clusterCIDR" $value }}
  {{- else }}
    {{- $masquerade := eq $flag "masquerade-all" }}
    {{- $section := and $masquerade (eq (toString $config.mode) "nftables") | ternary "nftables" "iptables" }}
    {{- $fields := get $config $section | default dict }}
    {{- $_ := set $config $section (set $fields ($masquerade | ternary "masqueradeAll" "localhostNodePorts") $value) }}
  {{- end }}
{{- end }}
{{- end }}
