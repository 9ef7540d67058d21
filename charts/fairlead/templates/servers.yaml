# The agents keep the API servers' present addresses here, for nodes that are new or have rebooted.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fairlead-api-servers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
