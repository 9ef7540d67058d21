{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "fairlead.config" . | nindent 4 }}
{{- end }}
