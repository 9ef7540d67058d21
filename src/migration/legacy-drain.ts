/** The hand-back of a node on the legacy packet path, whose flows end with its own flow table. */
import type { Flow } from "../inspect/flows.ts";
import { runInSlices } from "../time-slices.ts";
import { type HandBackProgress, poll, waitingFor } from "./hand-back.ts";
import type { KubeProxyCheck } from "./kube-proxy-check.ts";

export interface DrainParts {
  readonly check: KubeProxyCheck;
  readonly agent: { readonly pending: number; takeConnections(on: boolean): void };
  readonly datapath: { limitLinger(seconds: number): void };
  readonly drainMs: number;
  flows(): Iterable<Flow>;
}

/** For how many polls kube-proxy may lag or be slow before the drain is given up. */
const PATIENCE_POLLS = 10;
/**
 * How long a UDP or closed TCP flow stays during the drain. An answer may be on its way for that long. But while a flow
 * stays, a connection of kube-proxy's that draws its tuple gets another port from us, and would break if we left.
 */
const LINGER_SECONDS = 5;

function needsFairlead({ serviceId, client, source, via, protocol, state, idleSeconds }: Flow): boolean {
  const translates = serviceId !== 0 || source !== client || via !== null;
  return translates && (idleSeconds <= LINGER_SECONDS || (protocol !== "udp" && state !== "closed"));
}

function* hasOpenFlow(flows: Iterable<Flow>): Generator<void, boolean> {
  for (const flow of flows) {
    if (needsFairlead(flow)) return true;
    yield;
  }
  return false;
}

/** Ends when nothing depends on Fairlead any more, or the time is up. Throws an AbortError if the signal comes first. */
export async function* drainLegacyFlows(
  parts: DrainParts,
  signal: AbortSignal,
): AsyncGenerator<HandBackProgress> {
  const { check, agent, datapath, drainMs } = parts;
  let deadline: number | undefined;
  let troubledPolls = 0;
  for await (const obstacle of poll(check, signal)) {
    troubledPolls = obstacle ? troubledPolls + 1 : 0;
    if (deadline !== undefined && obstacle?.mayPass && troubledPolls <= PATIENCE_POLLS) continue;
    // If kube-proxy fails during the drain, the node takes the new connections again.
    agent.takeConnections(obstacle !== undefined);
    datapath.limitLinger(obstacle ? Infinity : LINGER_SECONDS);
    if (obstacle) {
      deadline = undefined;
      yield waitingFor(obstacle);
      continue;
    }
    if (agent.pending > 0) continue;
    deadline ??= performance.now() + drainMs;
    yield {
      state: "draining",
      message: `kube-proxy gets the new connections. Open ones are carried for up to ${drainMs / 1000} s.`,
    };
    if (performance.now() >= deadline || !(await runInSlices(hasOpenFlow(parts.flows())))) return;
  }
}
