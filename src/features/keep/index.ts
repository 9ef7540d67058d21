/**
 * Shows an outside client to a backend on another node. Known gaps beyond those in docs/services.md:
 * - If one client address and port reach a backend through two Service addresses, the second connection gets another port.
 *   It cannot then move to or from its backend's node.
 * - After a move, replies use the old node until the client next sends, and ICMP errors that reach a node without the flow
 *   are not passed on. A node remembers the latest 16,384 connections that can move.
 * - A node without Fairlead discards notes, and may count them in UdpInErrors.
 * - The marker is a TTL and not a range of source ports, since a CNI's masquerade uses every port.
 */
import type { Feature } from "../../agent/feature.ts";
import { warning } from "../../model/finding.ts";
import { ClusterKey } from "./cluster-key.ts";
import { IN_USE } from "./flows.ts";
import { Keep } from "./keep.ts";
import { hasKey } from "./keys.ts";
import { CLIENT_ADDRESS } from "./plan.ts";

const NO_KEY = warning(
  "A Service keeps its clients' addresses, but the node has no cluster key.",
  "Give the agent --cluster-key-file. If it has that, its log says what is wrong with the file.",
);

export const keep: Feature = {
  annotations: [CLIENT_ADDRESS],
  start: (context) => [new ClusterKey(context), new Keep(context)],
  checks: { "cluster-key": ({ tables, pins }) => (pins.has("", IN_USE) && !hasKey(tables) ? [NO_KEY] : []) },
};
