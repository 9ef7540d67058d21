/** The structs of bpf/features/failover/maps.h, as the codecs show them. */
import type { BackendKey, Target } from "../../datapath/maps/layout.ts";
import type { Finding } from "./plan.ts";

export interface EjectionEntry extends Finding {
  readonly fromClusterSet: boolean;
  readonly fromLocalSet: boolean;
}

export interface Attempts {
  answeredAt: bigint;
  failingSince: bigint;
  errorAt: bigint;
  unanswered: number;
  service: number;
}

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    failover_on: [number, boolean];
    attempts: [Target, Attempts];
    suspects: [BackendKey, boolean];
    ejected: [BackendKey, EjectionEntry];
    heard: [Target, { servedAt: bigint; refusedAt: bigint }];
    listen_until: [number, bigint];
  }
}
