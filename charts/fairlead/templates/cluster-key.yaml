{{- if not (.Values.clusterKey).existingSecret }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "fairlead-cluster-key" }}
# The first agent puts a random key here, so that the same values always render the same objects.
apiVersion: v1
kind: Secret
metadata:
  name: fairlead-cluster-key
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
{{- /* Helm would remove a key that an earlier revision has rendered, as release 0.2.0 did. */}}
{{- if and ($stored.data).keys (not (dig "metadata" "annotations" "fairlead/key-made-by" "" $stored)) }}
data:
  keys: {{ $stored.data.keys | quote }}
{{- end }}
{{- end }}
