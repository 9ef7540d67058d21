{{- if not (.Values.clusterKey).existingSecret }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "fairlead-cluster-key" | dig "data" "keys" "" }}
apiVersion: v1
kind: Secret
metadata:
  name: fairlead-cluster-key
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
data:
  keys: {{ $stored | default (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
