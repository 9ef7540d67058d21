import type { V1Pod } from "@kubernetes/client-node";
import { containerOf } from "./agent-pod.ts";
import type { Kubectl } from "./kubectl.ts";

/** How far a take-over or hand-back has come. */
export interface Progress {
  readonly state: string;
  readonly message: string;
}

/** The field that each container's log lines have. */
const FIELDS = { "hand-back": "handBack", "take-over": "takeOver" } as const;

export function lastProgress(log: string, container: keyof typeof FIELDS): Progress | null {
  const field = FIELDS[container];
  for (const line of log.split("\n").reverse()) {
    if (!line.includes(`"${field}"`)) continue;
    try {
      const { [field]: state, msg } = JSON.parse(line);
      if (typeof state === "string") return { state, message: String(msg ?? "") };
    } catch {
      // A crash writes lines that are not JSON.
    }
  }
  return null;
}

export async function readProgress(
  kubectl: Kubectl,
  pod: V1Pod,
  container: keyof typeof FIELDS,
  seconds: number,
): Promise<Progress | null> {
  if (!pod.spec?.containers.some(({ name }) => name === container)) return null;
  const read = async (lines: number): Promise<Progress | null> =>
    lastProgress(
      await kubectl.text(["logs", `--tail=${lines}`, ...containerOf(pod, container)], { seconds }),
      container,
    );
  return (await read(100)) ?? read(-1);
}
