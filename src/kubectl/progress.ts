import type { V1Pod } from "@kubernetes/client-node";
import { PROGRESS_FILE, type Progress } from "../model/progress.ts";
import { containerOf } from "./agent-pod.ts";
import { type Kubectl, parseAnswer } from "./kubectl.ts";

/** Null if the container has noted none yet. */
export async function progressIn(
  kubectl: Kubectl,
  container: readonly string[],
  seconds: number,
): Promise<Progress | null> {
  const { code, stdout } = await kubectl.run(["exec", ...container, "--", "cat", PROGRESS_FILE], { seconds });
  return code === 0 ? parseAnswer<Progress>(stdout) : null;
}

export async function readProgress(
  kubectl: Kubectl,
  pod: V1Pod,
  name: "hand-back" | "take-over",
  seconds: number,
): Promise<Progress | null> {
  const has = pod.spec?.containers.some((container) => container.name === name);
  return has ? progressIn(kubectl, containerOf(pod, name), seconds) : null;
}
