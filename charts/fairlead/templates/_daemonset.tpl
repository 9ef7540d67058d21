{{/* Takes the root, a name, a component, the template that picks its nodes, and whether its pods hand back. */}}
{{- define "fairlead.daemonSet" -}}
{{- $values := .root.Values }}
{{- $takeOver := and $values.takeOver (not .handBack) (not $values.uninstall) }}
{{- $iptablesLegacy := and (ne (toString $values.iptablesLegacy) "false") (not $values.uninstall) }}
{{- $selector := dict "app.kubernetes.io/name" "fairlead" "app.kubernetes.io/component" .component }}
{{- $labels := mergeOverwrite (deepCopy ($values.podLabels | default dict)) $selector }}
{{- if .handBack }}{{ $_ := set $labels "fairlead/handing-back" "true" }}{{ end }}
{{- $annotations := deepCopy ($values.podAnnotations | default dict) }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" (.handBack | ternary "hand-back" "fairlead") }}
{{- if and $values.exposeMetrics (not .handBack) }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" (int $values.metricsPort | toString)) }}
{{- end }}
{{- /* The agent reads its file once. */}}
{{- if $values.config }}{{ $_ = set $annotations "checksum/config" (include "fairlead.config" .root | sha256sum) }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" .root | nindent 4 }}
  annotations:
    fairlead/from-kube-proxy: {{ include "fairlead.inherited" .root | quote }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two agents cannot share a node. The kernel serves between one and the next.
      maxSurge: 0
      # A node that is down, or waits, must not hold up the removal from the others.
      maxUnavailable: {{ or $values.uninstall .handBack | ternary "100%" $values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
      annotations:
        {{- toYaml $annotations | nindent 8 }}
    spec:
      hostNetwork: true
      # The cluster's DNS is behind a Service.
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: {{ $values.priorityClassName | default "" | quote }}
      serviceAccountName: fairlead
      tolerations:
        {{- $values.tolerations | default list | toYaml | nindent 8 }}
      {{- include .nodes .root | nindent 6 }}
      {{- include "fairlead.pullSecrets" .root | nindent 6 }}
      initContainers:
        {{- include "fairlead.prepare" .root | nindent 8 }}
      containers:
        {{- if $values.uninstall }}
        {{- include "fairlead.idle" .root | nindent 8 }}
        {{- else }}
        {{- include "fairlead.agent" . | nindent 8 }}
        {{- end }}
        {{- if $takeOver }}
        {{- include "fairlead.takeOver" .root | nindent 8 }}
        {{- end }}
        {{- if $iptablesLegacy }}
        {{- include "fairlead.iptablesLegacy" .root | nindent 8 }}
        {{- end }}
      volumes:
        - name: bpf
          hostPath: { path: /sys/fs/bpf, type: Directory }
        - name: cgroup
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        - name: proc
          hostPath: { path: /proc, type: Directory }
        - name: api-servers
          configMap: { name: fairlead-api-servers, optional: true }
        - name: cluster-key
          secret:
            secretName: {{ $values.clusterKey.existingSecret | default "fairlead-cluster-key" | quote }}
            defaultMode: 256
            # A node must not lose its agent for want of a key.
            optional: true
        {{- if $values.config }}
        - name: config
          configMap: { name: fairlead }
        {{- end }}
        {{- if $takeOver }}
        - name: cni
          hostPath: { path: /etc/cni, type: DirectoryOrCreate }
        {{- end }}
        {{- if or $iptablesLegacy $takeOver .handBack $values.uninstall }}
        # Legacy iptables rewrites a whole table, and without the lock would undo what the CNI writes meanwhile.
        - name: xtables-lock
          hostPath: { path: /run/xtables.lock, type: FileOrCreate }
        {{- end }}
{{- end }}
