/** A node knows that a Service has no usable endpoint. The API server knows which selector, pods or port are why. */
import type { V1Pod, V1Service } from "@kubernetes/client-node";
import type { Explanation } from "../commands/explain/explanation.ts";
import { firstFew } from "../model/text.ts";
import type { Kubectl } from "./kubectl.ts";

type Diagnosis = Pick<Explanation, "problem" | "cause" | "remedy">;

function portNamesOf(pods: readonly V1Pod[]): string[] {
  const containers = pods.flatMap(({ spec }) => [
    ...(spec?.initContainers ?? []),
    ...(spec?.containers ?? []),
  ]);
  return [...new Set(containers.flatMap(({ ports = [] }) => ports.flatMap(({ name }) => name ?? [])))];
}

function diagnose(
  { metadata, spec }: V1Service,
  selector: string,
  pods: readonly V1Pod[],
  seen: Diagnosis,
): Diagnosis {
  const [name, namespace] = [`${metadata?.namespace}/${metadata?.name}`, metadata?.namespace];
  if (pods.length === 0)
    return {
      problem: "no_pods",
      cause: `The selector of ${name}, ${selector}, matches no pod.`,
      remedy: `Correct the selector or the pods' labels. See: kubectl -n ${namespace} get pods --show-labels`,
    };
  const names = portNamesOf(pods);
  const missing = spec?.ports?.find(
    ({ targetPort }) => typeof targetPort === "string" && !names.includes(targetPort),
  );
  if (seen.problem === "no_such_port")
    return missing
      ? {
          problem: "no_such_port",
          cause: `No pod of ${name} has a port named ${missing.targetPort}. They have ${names.length > 0 ? firstFew(names) : "no named port"}.`,
          remedy: "Give a container's port that name, or set the targetPort to its number.",
        }
      : seen;
  const isReady = ({ status }: V1Pod): boolean =>
    status?.conditions?.some(({ type, status }) => type === "Ready" && status === "True") ?? false;
  // A ready pod may lack this IP family, or not be in the EndpointSlice yet.
  if (pods.some(isReady)) return seen;
  const states = pods.map(({ metadata, status }) => `${metadata?.name} (${status?.phase})`);
  return {
    problem: "not_ready",
    cause: `No pod of ${name} is ready: ${firstFew(states)}.`,
    remedy: `Check why they do not start, or their readiness probes. See: kubectl -n ${namespace} describe pod ${pods[0]?.metadata?.name}`,
  };
}

/** Gives a function that improves what a node has said. It changes nothing if the user may not read these objects. */
export async function readDiagnosis(
  kubectl: Kubectl,
  service: string,
): Promise<(seen: Diagnosis) => Diagnosis> {
  const [namespace, name] = service.split("/");
  const read = async (): Promise<(seen: Diagnosis) => Diagnosis> => {
    const object = await kubectl.json<V1Service>(["get", `--namespace=${namespace}`, `service/${name}`]);
    const selector = Object.entries(object.spec?.selector ?? {})
      .map((pair) => pair.join("="))
      .join();
    if (selector === "")
      return (seen) =>
        seen.problem === "no_pods"
          ? {
              ...seen,
              cause: `${service} has no selector, and no endpoints.`,
              remedy: "Give it a selector, or write its EndpointSlice.",
            }
          : seen;
    const { items } = await kubectl.json<{ items: V1Pod[] }>([
      "get",
      "pods",
      `--namespace=${namespace}`,
      `--selector=${selector}`,
    ]);
    return (seen) => diagnose(object, selector, items, seen);
  };
  return read().catch(() => (seen) => seen);
}
