import type { ReplyPath, Timeouts } from "../datapath/maps/layout.ts";
import type { NodePolicy } from "../plan/node.ts";
import type { Algorithm, ClientAddressMode } from "../plan/plan.ts";

export type XdpMode = "off" | "auto" | "on";

export interface SyncOptions extends NodePolicy {
  readonly nodeName: string;
  /** The operator's choice of the node's primary address. */
  readonly nodeIP: string | undefined;
  /** The feature gate AllowServiceExternalIPs. */
  readonly allowExternalIps: boolean;
  readonly externalIpCidrs: readonly string[] | undefined;
  readonly guardServiceRange: boolean;
  /** Undefined when the objects come from an API server. */
  readonly manifests: string | undefined;
  readonly syncPeriodMs: number;
  readonly masqueradeAll: boolean;
  readonly clientAddress: ClientAddressMode;
  readonly timeouts: Timeouts;
  readonly xdp: XdpMode;
  readonly algorithm: Algorithm;
  readonly failover: boolean;
  readonly fastPath: boolean;
  readonly serviceMetrics: boolean;
  readonly masqueradeBit: number;
  readonly replyPath: ReplyPath | "auto";
  /** What the flags ask for, by the setting's path. */
  readonly sysctls: Readonly<Record<string, string>>;
}
