import type { V1Job, V1ObjectMeta, V1Pod, V1PodSpec } from "@kubernetes/client-node";

export interface Image {
  readonly image: string;
  readonly imagePullPolicy: string | undefined;
  readonly pullSecrets: readonly string[];
}

export const RUN_LABEL = "fairlead/kubectl-run";
export const BPF_ROOT = "/sys/fs/bpf";
/** The node's files, as a privileged pod with hostPID sees them. A hostPath would create a missing folder. */
export const NODE_ROOT = "/proc/1/root";

const XTABLES_LOCK = "/run/xtables.lock";

function metadataOf(run: string): V1ObjectMeta {
  return {
    generateName: "kubectl-fairlead-",
    labels: { "app.kubernetes.io/name": "kubectl-fairlead", [RUN_LABEL]: run },
  };
}

/**
 * Kubernetes deletes no pod for its age, but it does delete a finished Job and all that the Job owns. This one
 * starts no pod. It owns ours, so that they go at its deadline even if the plugin is killed or loses its network.
 */
export function ownerJob(run: string, { image }: Image, seconds: number): V1Job {
  return {
    apiVersion: "batch/v1",
    kind: "Job",
    metadata: metadataOf(run),
    spec: {
      parallelism: 0,
      activeDeadlineSeconds: seconds,
      ttlSecondsAfterFinished: 0,
      template: { spec: { restartPolicy: "Never", containers: [{ name: "unused", image }] } },
    },
  };
}

/** The pod only sleeps. Commands run by exec, which keeps their two outputs apart and has no limit on size. */
function podSpec(
  nodeName: string,
  { image, imagePullPolicy, pullSecrets }: Image,
  seconds: number,
): V1PodSpec {
  return {
    nodeName,
    hostNetwork: true,
    hostPID: true,
    dnsPolicy: "Default",
    enableServiceLinks: false,
    automountServiceAccountToken: false,
    restartPolicy: "Never",
    terminationGracePeriodSeconds: 0,
    tolerations: [{ operator: "Exists" }],
    imagePullSecrets: pullSecrets.map((name) => ({ name })),
    containers: [
      {
        name: "fairlead",
        image,
        imagePullPolicy,
        command: ["sleep", String(seconds)],
        securityContext: { privileged: true, runAsUser: 0 },
        // At the node's own paths, so that findings name those.
        volumeMounts: [
          { name: "bpf", mountPath: BPF_ROOT },
          { name: "cgroup", mountPath: "/sys/fs/cgroup", readOnly: true },
          { name: "xtables-lock", mountPath: XTABLES_LOCK },
          // Where the agent's arguments name its file.
          { name: "config", mountPath: "/etc/fairlead", readOnly: true },
        ],
      },
    ],
    volumes: [
      { name: "bpf", hostPath: { path: BPF_ROOT, type: "Directory" } },
      { name: "cgroup", hostPath: { path: "/sys/fs/cgroup", type: "Directory" } },
      { name: "xtables-lock", hostPath: { path: XTABLES_LOCK, type: "FileOrCreate" } },
      { name: "config", configMap: { name: "fairlead", optional: true } },
    ],
  };
}

export function privilegedPod(owner: V1Job, nodeName: string, image: Image, seconds: number): V1Pod {
  const { name = "", uid = "", labels } = owner.metadata ?? {};
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: {
      ...metadataOf(labels?.[RUN_LABEL] ?? ""),
      ownerReferences: [{ apiVersion: "batch/v1", kind: "Job", name, uid }],
    },
    spec: podSpec(nodeName, image, seconds),
  };
}
