{{- $conntrack := and (not .Values.uninstall) (or (.Values.config).conntrack (contains "--conntrack" (join " " .Values.extraArgs))) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fairlead
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fairlead.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "fairlead.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two agents cannot share a node. The kernel serves between one and the next.
      maxSurge: 0
      # A node that is down must not hold up the removal from the others.
      maxUnavailable: {{ .Values.uninstall | ternary "100%" .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "fairlead.selector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: fairlead
        {{- if .Values.config }}
        # The agent reads its file once.
        checksum/config: {{ include "fairlead.config" . | sha256sum | quote }}
        {{- end }}
    spec:
      hostNetwork: true
      # The cluster's DNS is behind a Service.
      dnsPolicy: Default
      enableServiceLinks: false
      priorityClassName: system-node-critical
      serviceAccountName: fairlead
      tolerations:
        - operator: Exists
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- include "fairlead.pullSecrets" . | nindent 6 }}
      initContainers:
        - name: prepare
          {{- include "fairlead.image" . | nindent 10 }}
          command:
            - sh
            - -ec
            - |
              [ "$(stat -f -c %t /host/bpf)" = cafe4a11 ] || mount -t bpf -o mode=700 bpf /host/bpf
              {{- if .Values.uninstall }}
              exec fairlead cleanup --bpf-root=/host/bpf
              {{- else if $conntrack }}
              exec fairlead --init-only "$@"
              {{- end }}
            - prepare
          {{- if $conntrack }}
          # /proc/sys is read-only for the agent, so the kernel's conntrack settings are written here.
          args:
            {{- include "fairlead.args" . | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          {{- end }}
          securityContext:
            # Kubernetes lets only a privileged container make a mount that the node sees.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: bpf, mountPath: /host/bpf, mountPropagation: Bidirectional }
            {{- if .Values.config }}
            - { name: config, mountPath: /etc/fairlead, readOnly: true }
            {{- end }}
      containers:
        - name: fairlead
          {{- include "fairlead.image" . | nindent 10 }}
          {{- if .Values.uninstall }}
          # The init container did the work, so a ready pod means a clean node.
          command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          {{- else }}
          args:
            {{- include "fairlead.args" . | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          {{- if .Values.podMonitor.enabled }}
          ports:
            - { name: metrics, containerPort: {{ int .Values.metricsPort }} }
          {{- end }}
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - BPF # Make maps and load programs.
                - NET_ADMIN # Load network programs, and attach them to devices and the cgroup.
                - PERFMON # Without it the verifier applies its stricter rules for untrusted programs.
            # Some runtimes' default profile allows bpf() only with SYS_ADMIN.
            seccompProfile: { type: Unconfined }
            # SELinux's container_t may not use the node's bpffs.
            seLinuxOptions: { type: spc_t }
          # /livez answers while the agent waits for the API server, so an outage restarts nothing.
          startupProbe:
            httpGet: { host: 127.0.0.1, port: {{ int .Values.healthzPort }}, path: /livez }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: {{ int .Values.healthzPort }}, path: /livez }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          # /healthz answers 200 only once the hooks are attached and every Service is in the maps.
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: {{ int .Values.healthzPort }}, path: /healthz }
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # Pins outlive the pod. Not below /sys, where the runtimes' AppArmor profiles forbid writing.
            - { name: bpf, mountPath: /host/bpf }
            # Hides the runtime's own mount, which in a private cgroup namespace holds only this container.
            # On a hybrid node, cgroup2 comes along as a mount below it.
            - { name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true }
            {{- if .Values.config }}
            - { name: config, mountPath: /etc/fairlead, readOnly: true }
            {{- end }}
          {{- end }}
      volumes:
        - name: bpf
          hostPath: { path: /sys/fs/bpf, type: Directory }
        - name: cgroup
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        {{- if .Values.config }}
        - name: config
          configMap: { name: fairlead }
        {{- end }}
