export type FlowState = "opening" | "answered" | "established" | "half-closed" | "closed";

export interface Flow {
  readonly service: string | null;
  readonly serviceId: number;
  readonly protocol: string;
  readonly origin: string;
  readonly client: string;
  readonly frontend: string;
  /** The client as the backend sees it. */
  readonly source: string;
  readonly backend: string;
  /** For a client whose address is kept, the entry node's address and port. They are the same on both nodes. */
  readonly via: string | null;
  readonly state: FlowState;
  /** Conntrack knows the age only with nf_conntrack_timestamp. Otherwise it is the idle time, the least that it can be. */
  readonly ageKnown: boolean;
  readonly ageSeconds: number;
  readonly idleSeconds: number;
}
