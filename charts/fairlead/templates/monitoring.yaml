{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (include "fairlead.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: fairlead-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- mergeOverwrite (include "fairlead.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  fairlead.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
