import { setTimeout as sleep } from "node:timers/promises";
import { isOnNode } from "../../datapath/conntrack/owners.ts";
import type { Target } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { targetOf } from "../../datapath/maps/target.ts";
import type { Listener } from "./listener.ts";
import type { NodeCheck } from "./node-check.ts";
import type { Cause } from "./plan.ts";
import type { Prober, Reply } from "./prober.ts";
import { likeliestToAnswer } from "./sample.ts";
import type { Suspect } from "./suspects.ts";

/** Others are probed only if the backend has not replied by then. */
const HEAD_START_MS = 100;
const WITNESSES = 3;

/** "unknown" means that this node could not send its probes. */
export type Verdict = Cause | "stays" | "unknown";

export interface BackendCheckParts {
  readonly tables: Tables;
  readonly prober: Prober;
  readonly listener: Listener;
  readonly nodes: NodeCheck;
}

/** Node.js has no SCTP sockets, port ranges have no one port, and only an error answers an empty datagram. */
function canProbe({ port, protocol }: Target, { hadError }: Suspect): boolean {
  return port !== 0 && (protocol === "tcp" || (protocol === "udp" && hadError));
}

/**
 * The backends whose answer would show that no NetworkPolicy drops the probe. Those of this node cannot, since a node may
 * always reach its own pods. Nor can an endpoint outside the cluster speak for a pod.
 */
function witnessesFor({ port, backend }: Suspect, tables: Tables): Target[] {
  const others = [...port.backends.values()].filter(
    (other) =>
      other.addr !== backend.addr &&
      other.state !== "down" &&
      !other.onThisNode &&
      !other.node === !backend.node,
  );
  return likeliestToAnswer(
    others.map((other) => targetOf(port, other)),
    WITNESSES,
    tables,
  );
}

/**
 * Silence alone proves nothing, because a NetworkPolicy may drop the probe. Local pods are no evidence either, since a node
 * can always reach them. A refusal from another address may be a firewall's, and counts as silence.
 */
export function checkBackend(
  suspect: Suspect,
  isOut: boolean,
  { tables, prober, listener, nodes }: BackendCheckParts,
): Promise<Verdict> {
  const target = targetOf(suspect.port, suspect.backend);
  const probed = canProbe(target, suspect);
  return listener.during([target], async (heard) => {
    const [own, others] = [new Set<Reply>(), new Set<Reply>()];
    const serves = (): boolean => own.has("answered") || heard.served(target);
    // A firewall on the way may refuse too, and then from its own address. The node's own refusal passes no hook.
    const refuses = (): boolean =>
      own.has("refused")
        ? heard.refused(target) || isOnNode(tables, target.addr)
        : // A host sends about one ICMP error a second, and the flows that have not moved yet may take each.
          isOut && target.protocol === "udp" && heard.refused(target);
    const askOthers = async (): Promise<boolean> => {
      await sleep(HEAD_START_MS);
      if (serves() || refuses()) return false;
      const witnesses = probed && target.protocol === "tcp" ? witnessesFor(suspect, tables) : [];
      const asked = prober.ask(witnesses, others, () => others.has("answered") || serves());
      return (await Promise.all([nodes.check(suspect.backend.node), asked]))[0] === "dead";
    };
    // One that is in gets the whole series, to show that it serves someone.
    const isSettled = (): boolean => serves() || (isOut && refuses());
    const [nodeIsDead] = await Promise.all([askOthers(), prober.ask(probed ? [target] : [], own, isSettled)]);
    if (serves()) return "stays";
    if (own.has("failed") || others.has("failed")) return "unknown";
    if (refuses()) return "refused";
    if (nodeIsDead) return "dead_node";
    return others.has("answered") ? "silent" : "stays";
  });
}
