/** Says where a pod's packets stop, from what the pod, this node and its conntrack have seen of one probe each. */
import { entriesWith } from "../../datapath/conntrack/entries.ts";
import { splitHostPort } from "../../model/address.ts";
import type { Native } from "../../native.ts";
import { CT_FLAGS } from "../../native-conntrack.ts";
import type { Attempt, Reach } from "../shared/probe.ts";
import type { ExplainedBackend } from "./explanation.ts";

export interface Probe extends Pick<ExplainedBackend, "backend" | "node" | "onThisNode"> {
  readonly fromPod: Attempt;
  readonly fromNode: Reach;
  /** Conntrack has an entry only for a packet that the node's rules have let through. */
  readonly tracked: "no" | "sent" | "answered";
}

/** Gives what conntrack has for each of a client's TCP probes. */
export function readTracks(
  native: Native,
  client: string,
): (backend: string, attempt: Attempt) => Probe["tracked"] {
  const conntrack = native.openConntrack();
  const answered = new Map<string, boolean>();
  try {
    for (const { original, status } of entriesWith(conntrack, { status: 0, protocol: "tcp" }))
      if (original.src === client)
        answered.set(`${original.sport} ${original.dst}`, (status & CT_FLAGS.seenReply) !== 0);
  } finally {
    conntrack.close();
  }
  return (backend, { sourcePort }) => {
    const found = answered.get(`${sourcePort} ${splitHostPort(backend).host}`);
    return found === undefined ? "no" : found ? "answered" : "sent";
  };
}

function beyondThisNode({ node, fromNode }: Probe, all: readonly Probe[]): string {
  const place = node || "the backend's host";
  const reachesItsNode = all.some((other) => other.node === node && other.fromPod.reach !== "unreachable");
  if (fromNode !== "unreachable")
    return `leaves this node, and stops at ${place}, though this node's own gets through. Check the NetworkPolicy that selects the backend's pod`;
  return reachesItsNode
    ? `reaches ${place}, and stops before the backend's pod. Check the NetworkPolicy that selects that pod, and that it still runs`
    : `leaves this node, and stops on the way to ${place} or there. Check the NetworkPolicy that selects the backend's pod, the CNI's routes and its overlay port`;
}

function whereItStops(probe: Probe, all: readonly Probe[]): string {
  const { fromPod, fromNode, tracked, onThisNode } = probe;
  if (fromPod.reach === "closed")
    return fromNode === "open"
      ? "is refused, though this node's own is not. Check for a NetworkPolicy or firewall that rejects the client"
      : "reaches the backend's pod, where nothing listens on that port. Check the Service's targetPort, and that the pod does not listen on localhost only";
  if (fromPod.error === "ENETUNREACH")
    return "stops in the client's pod or on this node, for want of a route. Check the CNI";
  if (tracked === "answered")
    return "is answered, and the answer stops on this node. Check that the node's firewall accepts established connections";
  if (onThisNode)
    return fromNode === "unreachable"
      ? "stops at the backend's pod, which does not answer this node either. Check that it still runs, and its own firewall"
      : "stops on this node, between the two pods. Check the NetworkPolicy that selects the backend's pod, and the client's for egress";
  // Some CNIs take a pod's packets past conntrack.
  const isTracked = all.every(
    (other) => other.onThisNode || other.fromPod.reach !== "open" || other.tracked !== "no",
  );
  if (tracked === "sent") return beyondThisNode(probe, all);
  return isTracked
    ? "stops before it leaves this node. Check the NetworkPolicy for the client's egress, and the node's firewall"
    : "gets no answer. Check the NetworkPolicy that selects the backend's pod, and the client's for egress";
}

/** `frontend` is what the pod got when it dialled that. */
export function findStops(probes: readonly Probe[], frontend: Reach): string[] {
  const hasFailed = (reach: Reach): boolean => reach === "closed" || reach === "unreachable";
  const failed = probes.filter(({ fromPod }) => hasFailed(fromPod.reach));
  if (failed.length > 0)
    return failed.map((probe) => `The pod's packet to ${probe.backend} ${whereItStops(probe, probes)}.`);
  if (probes.length === 0) return [];
  return [
    hasFailed(frontend)
      ? "The pod reaches each backend directly, but not the frontend. Unless the verdict says why, check a mesh's rules in the pod, and hairpin mode."
      : "The pod reaches the frontend, and each backend.",
  ];
}
