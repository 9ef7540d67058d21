/** The structs of bpf/features/cache/maps.h, as the codecs show them. */
import { fileURLToPath } from "node:url";
import { OBJECT_FOLDER } from "../../native.ts";

export const CACHE_OBJECT_PATH: string = fileURLToPath(new URL("cache.bpf.o", OBJECT_FOLDER));

export interface FastPath {
  readonly until: bigint;
  readonly udp: boolean;
  readonly tcp: boolean;
  readonly xdpOnly: boolean;
  readonly generation: number;
}

export interface FastDevice {
  readonly bridge: number;
  readonly from: boolean;
  readonly past: boolean;
  readonly peer: boolean;
  readonly to: boolean;
  readonly tunnel: boolean;
}

export type XdpState = "on" | "no_driver" | "busy" | "no_transmit";

declare module "../../datapath/maps/layout.ts" {
  interface Layout {
    fast_path: [number, FastPath];
    fast_devices: [number, FastDevice];
    xdp_devices: [number, XdpState];
    fast_packets: [number, bigint];
    xdp_packets: [number, bigint];
  }
}
