import { canonical } from "../../model/address.ts";
import { loadNative } from "../../native.ts";
import type { Transport } from "../../plan/plan.ts";

export interface Listener {
  readonly addr: string;
  readonly port: number;
  readonly protocol: Transport;
}

/** The sockets of this network namespace that wait for clients. */
export function hostListeners(): Listener[] {
  return (["tcp", "udp"] as const).flatMap((protocol) =>
    loadNative()
      .listeners(protocol)
      .map(({ addr, port }) => ({ addr: canonical(addr) ?? addr, port, protocol })),
  );
}
