{{- /* Only where Helm itself talks to the cluster. What helm template renders is applied, hooks and all. */}}
{{- if lookup "v1" "Service" "default" "kubernetes" }}
# The Service is new, so it answers only if an agent is at work now.
apiVersion: v1
kind: Service
metadata:
  name: fairlead-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # Before the pod, which learns the ClusterIP from its environment and so needs no DNS.
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  selector:
    app.kubernetes.io/name: fairlead
    app.kubernetes.io/component: test
  ports:
    - { name: tcp, protocol: TCP, port: 80, targetPort: 8080 }
    - { name: udp, protocol: UDP, port: 80, targetPort: 8080 }
---
apiVersion: v1
kind: Pod
metadata:
  name: fairlead-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  tolerations:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists }
  {{- include "fairlead.chosenNodesWithoutLabel" . | nindent 2 }}
  {{- include "fairlead.pullSecrets" . | nindent 2 }}
  containers:
    - name: test
      {{- include "fairlead.image" . | nindent 6 }}
      command:
        - node
        - --input-type=module
        - --eval
        - |
          {{- .Files.Get "files/check-service.js" | nindent 10 }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
{{- end }}
