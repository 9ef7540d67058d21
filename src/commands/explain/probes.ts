/** `explain --probe` */
import { withPort } from "../../model/address.ts";
import { loadNative } from "../../native.ts";
import { probe } from "../shared/probe.ts";
import { diagnose } from "./diagnose.ts";
import type { Dialled, Explanation, Probed } from "./explanation.ts";
import { dialFromPod } from "./pod.ts";
import { findStops, type Probe, readTracks } from "./stops.ts";

/** With a `pod`, the probes go from the network namespace of that process too, and those count. */
export async function withProbes(
  answer: Explanation,
  { addr, port, protocol }: Dialled,
  pod: { readonly pid: number; readonly addr: string } | undefined,
): Promise<Probed> {
  const backends = answer.backends.filter(({ why }) => why !== "not ready");
  const [frontend, targets] = [withPort(addr, port), backends.map(({ backend }) => backend)];
  const [results, inPod] = await Promise.all([
    probe(targets, protocol),
    pod && dialFromPod(pod.pid, protocol, [frontend, ...targets]),
  ]);
  if (!pod || !inPod)
    return { ...answer, probes: Object.fromEntries(results), findings: diagnose(answer.backends, results) };

  const trackOf = readTracks(loadNative(), pod.addr);
  const probes = backends.flatMap((each): Probe[] => {
    const [fromPod, fromNode] = [inPod.attempts[each.backend], results.get(each.backend)];
    return fromPod && fromNode
      ? [{ ...each, fromPod, fromNode, tracked: trackOf(each.backend, fromPod) }]
      : [];
  });
  return {
    ...answer,
    probes: Object.fromEntries(probes.map(({ backend, fromPod }) => [backend, fromPod.reach])),
    findings: findStops(probes, inPod.attempts[frontend]?.reach ?? "silent"),
  };
}
