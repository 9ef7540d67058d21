/** Which of Fairlead's images the privileged pods run. */
import type { V1ControllerRevision, V1DaemonSet, V1Pod, V1PodSpec } from "@kubernetes/client-node";
import { Fault } from "../fault.ts";
import { isReady, troubleOf } from "./agent-pod.ts";
import type { Cluster } from "./cluster.ts";
import type { Image } from "./pod-manifests.ts";

const imageIn = (spec: V1PodSpec | undefined): string | undefined => spec?.containers[0]?.image;

/** The newest comes first. */
async function revisions({ kubectl, namespace }: Cluster): Promise<(V1PodSpec | undefined)[]> {
  const query = [
    "get",
    "controllerrevisions",
    `--namespace=${namespace}`,
    "--selector=app.kubernetes.io/name=fairlead",
  ];
  const { items } = await kubectl.json<{ items: V1ControllerRevision[] }>(query).catch(() => ({ items: [] }));
  return items
    .sort((a, b) => b.revision - a.revision)
    .map(({ data }) => (data as V1DaemonSet).spec?.template.spec);
}

/** The DaemonSet's, unless a bad upgrade has left no pod that runs it. */
async function soundSpec(cluster: Cluster): Promise<V1PodSpec | undefined> {
  const current = cluster.daemonSets[0]?.spec?.template.spec;
  const withIt = (pod: V1Pod): boolean => imageIn(pod.spec) === imageIn(current);
  const ready = cluster.pods.filter(isReady);
  if (ready.some(withIt) || !cluster.pods.filter(withIt).some(troubleOf)) return current;
  if (ready[0]) return ready[0].spec;
  const [, ...earlier] = await revisions(cluster);
  // An image that can be pulled is to blame only if it came with the last change.
  if (!cluster.pods.some((pod) => /Image/.test(troubleOf(pod)?.reason ?? ""))) return earlier[0] ?? current;
  return earlier.find((spec) => imageIn(spec) !== imageIn(current));
}

export async function chooseImage(
  cluster: Cluster,
  flags: { readonly image?: string; readonly imagePullSecret?: readonly string[] },
): Promise<Image> {
  const spec = flags.image ? cluster.daemonSets[0]?.spec?.template.spec : await soundSpec(cluster);
  const image = flags.image ?? imageIn(spec);
  if (!image) {
    const trouble = cluster.pods.map(troubleOf).find(Boolean);
    const cause = trouble
      ? `The DaemonSet's image cannot be used (${trouble.text})`
      : "Fairlead is not installed, so its image is not known";
    throw new Fault(`${cause}. Name it with --image.`);
  }
  return {
    image,
    imagePullPolicy: flags.image ? undefined : spec?.containers[0]?.imagePullPolicy,
    pullSecrets: flags.imagePullSecret ?? spec?.imagePullSecrets?.flatMap(({ name }) => name ?? []) ?? [],
  };
}
