/** The structs of bpf/features/traffic/maps.h, as the codecs show them. */
import type { BackendKey, Event, FrontendEntry, Origin, Tuple } from "../../datapath/maps/layout.ts";

/** In seconds, of all buckets but the last. */
export const HANDSHAKE_BOUNDS: readonly number[] = [0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3];

/** The bits of a key of fl_traffic, beside a backend's id or a service id. */
export const [WHOLE_PORT, BY_TABLE] = [0x8000_0000, 0x4000_0000];

export interface CountedBackend {
  key: BackendKey;
  id: number;
}

export interface TrafficEntry {
  backend: BackendKey;
  connections: bigint;
  refused: bigint;
  timeout: bigint;
  noBackend: bigint;
  denied: bigint;
  sent: bigint;
  received: bigint;
  sentCarried: bigint;
  receivedCarried: bigint;
  handshakeTime: bigint;
  handshakes: BigUint64Array;
}

export interface Attempt {
  dialled: Tuple;
  backend: CountedBackend;
  started: bigint;
  outcome: number;
  kind: Event["kind"];
  origin: Origin;
}

export interface FollowedSocket {
  attempt: Attempt;
  sent: bigint;
  received: bigint;
  frontend: FrontendEntry;
  netns: number;
  sighting: "none" | "found" | "hidden" | "conntrack";
}

export interface FollowedFlow {
  attempt: Attempt;
  other: Tuple;
  seen: bigint;
  sent: bigint;
  received: bigint;
  sequence: number;
  countedUntil: number;
  phase: "opening" | "open" | "ending";
  fromBackend: boolean;
  byAcks: boolean;
}

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    traffic_on: [number, boolean];
    traffic_till: [number, bigint];
    traffic: [number, TrafficEntry];
    no_traffic: [number, TrafficEntry];
    sweep_number: [number, number];
    conns: [number, FollowedSocket];
    followed: [Tuple, FollowedFlow];
  }
}

export function wholePort(service: number): CountedBackend {
  return { key: { service, endpoint: { addr: "::", port: 0 } }, id: WHOLE_PORT + service };
}
