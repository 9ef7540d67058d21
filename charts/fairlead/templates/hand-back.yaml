{{- if not .Values.uninstall }}
{{- if not .Values.handBack }}
# It has no pod until a node gets the label fairlead/hand-back.
{{ include "fairlead.daemonSet" (dict "root" . "name" "fairlead-hand-back" "component" "hand-back" "nodes" "fairlead.labelledNodes" "handBack" true) }}
---
{{- end }}
# Nobody dials this. kube-proxy tries again to open a healthCheckNodePort only when an endpoint changes, and this
# Service's do at the moment when a node is clean and those ports are free.
apiVersion: v1
kind: Service
metadata:
  name: fairlead-hand-back
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: fairlead
    fairlead/handing-back: "true"
  ports:
    - { name: unused, port: 9, targetPort: {{ include "fairlead.probePort" . }} }
{{- end }}
