{{/* A node runs one agent, so names are fixed, and Helm refuses a second release. */}}
{{- define "fairlead.selector" -}}
app.kubernetes.io/name: fairlead
app.kubernetes.io/component: agent
{{- end }}

{{- define "fairlead.labels" -}}
app.kubernetes.io/name: fairlead
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "fairlead.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- /* A values file gives a number as a float, which would print with an exponent. */ -}}
{{- $version := printf ":%v" (kindIs "string" $tag | ternary $tag (int64 $tag)) }}
{{- with .Values.image.digest }}{{ $version = print "@" . }}{{ end -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "fairlead.pullSecrets" -}}
imagePullSecrets:
  {{- range .Values.image.pullSecrets }}
  - name: {{ quote . }}
  {{- else }} []
  {{- end }}
{{- end }}

{{/*
The API server's URL. Its ClusterIP is dead until the agent has programmed it.
kubeadm's cluster-info and kube-proxy's kubeconfig come first, since they name a control plane's load balancer.
*/}}
{{- define "fairlead.apiServer" -}}
{{- $host := .Values.apiServer.host }}
{{- $port := 6443 }}
{{- if not $host }}
  {{- $info := lookup "v1" "ConfigMap" "kube-public" "cluster-info" | dig "data" "kubeconfig" "" | fromYaml }}
  {{- $ofKubeProxy := include "fairlead.kubeProxyFile" (dict "kind" "Config") | fromYaml }}
  {{- /* The last that fits wins. */}}
  {{- range concat ($ofKubeProxy.clusters | default list) ($info.clusters | default list) }}
    {{- $url := dig "cluster" "server" "" . | urlParse }}
    {{- if and $url.hostname (not (regexMatch "^(localhost$|127\\.|::1$|0\\.0\\.0\\.0$|kubernetes($|\\.default))" $url.hostname)) }}
      {{- $host = $url.hostname }}
      {{- $port = regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default 443 }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if not $host }}
  {{- $slice := lookup "discovery.k8s.io/v1" "EndpointSlice" "default" "kubernetes" }}
  {{- if and $slice.endpoints $slice.ports }}
    {{- $host = first (first $slice.endpoints).addresses }}
    {{- $port = (first $slice.ports).port }}
  {{- end }}
{{- end }}
{{- if not $host }}
  {{- fail "The API server's address was not found: helm template and Argo CD cannot ask the cluster. Set apiServer.host and apiServer.port to an address that every node reaches without a Service. `kubectl get endpointslice kubernetes -n default` shows one." }}
{{- end }}
{{- printf "https://%s:%d" (contains ":" $host | ternary (printf "[%s]" $host) $host) (.Values.apiServer.port | default $port | int) }}
{{- end }}
