/** Gives a node that Fairlead serves back to kube-proxy. */
import { setTimeout as sleep } from "node:timers/promises";
import type { KubeProxyCheck, Obstacle } from "./kube-proxy-check.ts";

export interface HandBackProgress {
  readonly state: "waiting" | "draining" | "clean";
  readonly message: string;
}

const POLL_MS = 1000;

/** Checks kube-proxy again and again. Throws an AbortError on the signal. */
async function* poll(check: KubeProxyCheck, signal: AbortSignal): AsyncGenerator<Obstacle | undefined> {
  for (let pause = POLL_MS; ; await sleep(pause, undefined, { signal })) {
    const started = performance.now();
    const obstacle = await check.obstacle();
    // To list a large cluster's rules takes seconds of CPU time.
    pause = Math.max(POLL_MS, 3 * (performance.now() - started));
    yield obstacle;
  }
}

/**
 * Ends once kube-proxy can have the node. No flow needs Fairlead to stay: conntrack holds the translation of open TCP
 * and SCTP, and applies it for as long as anyone has a NAT chain. A UDP flow's next datagram gets no zone of ours, and
 * so is a new flow to kube-proxy, while replies that are on their way still find the old entry.
 */
export async function* handBack(
  check: KubeProxyCheck,
  signal: AbortSignal,
): AsyncGenerator<HandBackProgress> {
  for await (const obstacle of poll(check, signal)) {
    if (!obstacle) break;
    yield { state: "waiting", message: `Fairlead goes on serving. ${obstacle.reason}` };
  }
  yield {
    state: "draining",
    message: "kube-proxy gets the new connections. Conntrack goes on carrying open ones.",
  };
}
