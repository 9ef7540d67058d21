import { fileURLToPath } from "node:url";
import type { V1Container, V1DaemonSet, V1PodSpec } from "@kubernetes/client-node";
import { parseAllDocuments } from "yaml";
import type { ApiObject } from "./objects/store.ts";
import { run } from "./process.ts";

export const chart = fileURLToPath(new URL("../../charts/fairlead", import.meta.url));

/** What Helm made of the chart. */
export class Rendered {
  readonly objects: ApiObject[];

  constructor(yaml: string) {
    this.objects = parseAllDocuments(yaml).flatMap((document) => document.toJS() ?? []);
  }

  find<T = ApiObject>(kind: string): T {
    const found = this.objects.find((object) => object.kind === kind);
    if (!found) throw new Error(`The chart made no ${kind}.`);
    return found as T;
  }

  get template() {
    return this.find<Required<V1DaemonSet>>("DaemonSet").spec.template;
  }

  get pod(): V1PodSpec {
    return this.template.spec as V1PodSpec;
  }

  get init(): V1Container {
    return this.pod.initContainers?.[0] as V1Container;
  }

  get agent(): V1Container {
    return this.pod.containers[0] as V1Container;
  }
}

/** Renders with no cluster. */
export async function render(values: object = {}): Promise<Rendered> {
  const input = JSON.stringify({ apiServer: { host: "api.example" }, ...values });
  return new Rendered(
    await run("helm", ["template", "fairlead", chart, "-n", "kube-system", "-f", "-"], input),
  );
}

export const daemonSets = ({ objects }: Rendered) =>
  objects.filter(({ kind }) => kind === "DaemonSet") as V1DaemonSet[];

/** The first containers of the pods that a node with these labels gets. */
export function podsOn(rendered: Rendered, labels: Record<string, string>): string[] {
  const meets = ({ key, operator, values = [] }: { key: string; operator: string; values?: string[] }) => {
    const [has, among] = [key in labels, values.includes(labels[key] ?? "")];
    return { Exists: has, DoesNotExist: !has, In: among, NotIn: !among }[operator];
  };
  return daemonSets(rendered).flatMap(({ spec }) => {
    const pod = spec?.template.spec;
    const terms =
      pod?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
    const selected = Object.entries(pod?.nodeSelector ?? {}).every(([key, value]) => labels[key] === value);
    return selected && (terms?.some((term) => term.matchExpressions?.every(meets)) ?? true)
      ? (pod?.containers[0]?.name ?? [])
      : [];
  });
}
