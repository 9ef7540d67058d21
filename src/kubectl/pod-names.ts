/** Names the pod at an address, and keeps up as pods come and go. */
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { warn } from "../commands/shared/output.ts";
import { Fault } from "../fault.ts";
import { canonical, splitHostPort, withPort } from "../model/address.ts";
import type { Kubectl } from "./kubectl.ts";

const FIELDS = [
  ".metadata.namespace",
  ".metadata.name",
  ".metadata.uid",
  ".metadata.creationTimestamp",
  ".spec.hostNetwork",
  ".status.podIPs[*].ip",
  ".spec.containers[*].ports[*].containerPort",
];
const RELIST_MS = 5000;

/** It takes a UID too. */
export type PodAt = (endpoint: string | null | undefined) => string | null;

/** Resolves once the pods are listed. A pod that has gone keeps its address until a newer one has that. */
export async function watchPodNames(kubectl: Kubectl, namespace?: string): Promise<PodAt> {
  const pods = new Map<string, { name: string; created: string }>();
  const take = (line: string): void => {
    const [space, name, uid = "", created = "", hostNetwork, addresses = "", ports = ""] = line
      .trim()
      .split(/\s+/);
    pods.set(uid, { name: `${space}/${name}`, created });
    for (const address of addresses.split(",").flatMap((each) => canonical(each) ?? [])) {
      // On the node's network, only a port that it declares tells a pod from the others.
      const keys =
        hostNetwork === "true" ? ports.split(",").map((port) => withPort(address, port)) : [address];
      for (const key of keys)
        if (created >= (pods.get(key)?.created ?? "")) pods.set(key, { name: `${space}/${name}`, created });
    }
  };
  const query = [
    "get",
    "pods",
    namespace === undefined ? "--all-namespaces" : `--namespace=${namespace}`,
    "--field-selector=status.phase!=Succeeded,status.phase!=Failed",
    "--no-headers",
    `--output=custom-columns=${FIELDS.map((field, i) => `${i}:${field}`)}`,
  ];
  const watch = async (): Promise<never> => {
    for (;;) {
      const { child, ended } = kubectl.start([...query, "--watch"]);
      child.stderr.resume();
      createInterface({ input: child.stdout }).on("line", take);
      await ended.catch(() => {});
      await sleep(RELIST_MS);
    }
  };
  try {
    (await kubectl.text(query)).split("\n").forEach(take);
    void watch();
  } catch (error) {
    if (!(error instanceof Fault)) throw error;
    warn(`Pods are shown by their addresses. ${error.message}`);
  }
  return (endpoint) =>
    !endpoint ? null : ((pods.get(endpoint) ?? pods.get(splitHostPort(endpoint).host))?.name ?? null);
}
