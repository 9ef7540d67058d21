{{/* The containers of a node's pod. */}}

{{- define "fairlead.nodeNameEnv" -}}
env:
  - name: NODE_NAME
    valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
{{- end }}

{{- define "fairlead.prepare" -}}
- name: prepare
  {{- include "fairlead.image" . | nindent 2 }}
  command:
    - sh
    - -ec
    - |
      root=/host/bpf
      if [ "$(stat -f -c %t $root)" != cafe4a11 ]; then
        # In the node's own mount namespace. Propagation would need its /sys to be a shared mount.
        mount --namespace /host/proc/1/ns/mnt -t bpf -o mode=700 bpf /sys/fs/bpf
        root=/host/proc/1/root/sys/fs/bpf
      fi
      {{- if .Values.uninstall }}
      exec fairlead cleanup --bpf-root=$root
      {{- else }}
      exec fairlead --init-only "$@" --bpf-root=$root
      {{- end }}
    - prepare
  {{- if not .Values.uninstall }}
  # /proc/sys is read-only for the agent, so the kernel's conntrack settings are written here.
  args:
    {{- include "fairlead.args" . | nindent 4 }}
  {{- include "fairlead.nodeNameEnv" . | nindent 2 }}
  {{- end }}
  securityContext:
    # To mount bpffs on the node, write sysctls and load modules.
    privileged: true
    runAsUser: 0
    readOnlyRootFilesystem: true
  resources:
    {{- toYaml .Values.resources | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - { name: bpf, mountPath: /host/bpf }
    - { name: proc, mountPath: /host/proc, readOnly: true }
    {{- if .Values.uninstall }}
    - { name: xtables-lock, mountPath: /run/xtables.lock }
    {{- end }}
    {{- if .Values.config }}
    - { name: config, mountPath: /etc/fairlead, readOnly: true }
    {{- end }}
{{- end }}

{{- define "fairlead.idle" -}}
- name: fairlead
  {{- include "fairlead.image" . | nindent 2 }}
  # The init container did the work, so a ready pod means a clean node.
  command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: { drop: [ALL] }
{{- end }}

{{/* Takes the root, and whether the agent is to hand the node back. */}}
{{- define "fairlead.agent" -}}
{{- $handBack := .handBack }}
{{- with .root -}}
{{- $probe := printf "host: 127.0.0.1, port: %s" (include "fairlead.probePort" .) -}}
- name: {{ $handBack | ternary "hand-back" "fairlead" }}
  {{- include "fairlead.image" . | nindent 2 }}
  args:
    {{- if $handBack }}
    - hand-back
    - --progress-file=/dev/shm/fairlead-progress.json
    - --drain-time={{ int .Values.drainSeconds }}s
    - --force-hand-back={{ .Values.forceHandBack }}
    {{- end }}
    {{- include "fairlead.args" . | nindent 4 }}
  {{- include "fairlead.nodeNameEnv" . | nindent 2 }}
  {{- if and (or .Values.podMonitor.enabled .Values.exposeMetrics) (not $handBack) }}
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
        - NET_ADMIN # Load network programs, and attach them to devices and the cgroup, and write nftables.
        - PERFMON # Without it the verifier applies its stricter rules for untrusted programs.
        {{- if $handBack }}
        - NET_RAW # Read kube-proxy's rules in legacy iptables, and remove ours.
        {{- end }}
    # Some runtimes' default profile allows bpf() only with SYS_ADMIN.
    seccompProfile: { type: Unconfined }
    # SELinux's container_t may not use the node's bpffs.
    seLinuxOptions: { type: spc_t }
  # This answers while the agent waits for the API server, so an outage restarts nothing.
  startupProbe:
    httpGet: { {{ $probe }}, path: /fairlead/livez }
    periodSeconds: 1
    timeoutSeconds: 5
    failureThreshold: 180
  livenessProbe:
    httpGet: { {{ $probe }}, path: /fairlead/livez }
    periodSeconds: 10
    timeoutSeconds: 10
    failureThreshold: 6
  # Ready means that the hooks are attached and the Services are in the maps. In a hand-back, that the node is clean.
  readinessProbe:
    httpGet: { {{ $probe }}, path: /fairlead/readyz }
    periodSeconds: {{ $handBack | ternary 1 2 }}
    timeoutSeconds: 5
  resources:
    {{- toYaml .Values.resources | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    # Pins outlive the pod. Not below /sys, where the runtimes' AppArmor profiles forbid writing.
    - { name: bpf, mountPath: /host/bpf }
    # Hides the runtime's own mount, which in a private cgroup namespace holds only this container.
    # On a hybrid node, cgroup2 comes along as a mount below it.
    - { name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true }
    - { name: cluster-key, mountPath: /etc/fairlead-key, readOnly: true }
    - { name: api-servers, mountPath: /etc/fairlead-api-servers, readOnly: true }
    {{- if $handBack }}
    - { name: xtables-lock, mountPath: /run/xtables.lock }
    {{- end }}
    {{- if .Values.config }}
    - { name: config, mountPath: /etc/fairlead, readOnly: true }
    {{- end }}
{{- end }}
{{- end }}

{{/* Only a program can write to legacy iptables, and the agent starts none. */}}
{{- define "fairlead.iptablesLegacy" -}}
- name: iptables-legacy
  {{- include "fairlead.image" . | nindent 2 }}
  command: [fairlead-iptables-legacy, /host/bpf]
  securityContext:
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      add:
        - NET_ADMIN # Read and write the filter table.
        - NET_RAW # Legacy iptables does so through a raw socket.
    # SELinux's container_t may not read the node's bpffs.
    seLinuxOptions: { type: spc_t }
  resources:
    {{- $requests := dict "requests" (dict "cpu" "5m" "memory" "8Mi") }}
    {{- (.Values.resources).limits | empty | ternary $requests .Values.resources | toYaml | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    # The agent notes there what is to be accepted.
    - { name: bpf, mountPath: /host/bpf, readOnly: true }
    - { name: xtables-lock, mountPath: /run/xtables.lock }
{{- end }}

{{/* It has no probe: the pod has to be ready while kube-proxy still runs. */}}
{{- define "fairlead.takeOver" -}}
- name: take-over
  {{- include "fairlead.image" . | nindent 2 }}
  args:
    - take-over
    - --progress-file=/dev/shm/fairlead-progress.json
    - --probe-bind-address=127.0.0.1:{{ include "fairlead.probePort" . }}
    - --proc-root=/host/proc
    - --cni-conf-dir=/host/cni/net.d
    - --drain-time={{ int .Values.drainSeconds }}s
    - {{ printf "--kube-proxy-metrics-address=%s" .Values.kubeProxyMetricsAddress | quote }}
  securityContext:
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      add:
        - NET_ADMIN # Remove rules, IP sets, virtual services and kube-ipvs0.
        - NET_RAW # The same in legacy iptables.
    # SELinux's container_t may not read the node's processes.
    seLinuxOptions: { type: spc_t }
  resources:
    {{- $requests := dict "requests" (dict "cpu" "10m" "memory" "64Mi") }}
    {{- (.Values.resources).limits | empty | ternary $requests .Values.resources | toYaml | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    # To see whether kube-proxy runs. hostPID would show the node's processes to the agent too.
    - { name: proc, mountPath: /host/proc, readOnly: true }
    # To see whether portmap depends on a chain of kube-proxy's.
    - { name: cni, mountPath: /host/cni, readOnly: true }
    - { name: xtables-lock, mountPath: /run/xtables.lock }
{{- end }}
