{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (include "fairlead.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fairlead.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # A Service's namespace must not give way to the agent's.
      honorLabels: true
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
{{- end }}
