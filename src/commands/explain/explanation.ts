/** What `explain` is asked, and what it prints as JSON. */
import type { EjectionView } from "../../features/failover/view.ts";
import type { Transport } from "../../plan/plan.ts";
import type { Reach } from "../shared/probe.ts";

export interface Dialled {
  readonly addr: string;
  readonly port: number;
  readonly protocol: Transport;
}

export interface Client {
  readonly origin: "pod" | "node" | "outside";
  /** Undefined when only the origin is known. */
  readonly addr: string | undefined;
}

export interface ExplainedBackend {
  readonly backend: string;
  readonly node: string;
  readonly onThisNode: boolean;
  readonly eligible: boolean;
  /** Its part of such a client's new connections, from 0 to 1. */
  readonly share: number;
  /** `why` is set for a backend that is not eligible, and `sees` for one that is. */
  readonly why: string | null;
  readonly sees: "client" | "node" | null;
  /** The backend sees the client only if its own node takes this one's note. */
  readonly byNote: boolean;
  /** Set if failover has taken it out of this client's set. */
  readonly ejected: EjectionView | null;
}

export interface Explanation {
  readonly dialled: string;
  readonly from: Client["origin"];
  readonly verdict: "served" | "refused" | "dropped" | "not ours";
  /** Why the Service has no usable endpoint, if that is the cause. */
  readonly problem?: "no_pods" | "not_ready" | "no_such_port" | undefined;
  readonly cause: string | null;
  readonly remedy: string | null;
  readonly frontend: { service: string; kind: string; address: string } | null;
  readonly shadows: { service: string; kind: string; address: string }[];
  readonly path: "socket" | "packet" | null;
  readonly backends: ExplainedBackend[];
}

export interface Probed extends Explanation {
  readonly probes?: Record<string, Reach>;
  readonly findings?: string[];
}
