import ipaddr from "ipaddr.js";
import { procNetRows } from "../host/proc-net.ts";
import { canonical } from "../model/address.ts";
import type { Transport } from "../plan/plan.ts";

export interface Listener {
  readonly addr: string;
  readonly port: number;
  readonly protocol: Transport;
}

/** The kernel's TCP_LISTEN, and TCP_CLOSE, which is the state of a UDP socket that is not connected. */
const WAITING = { tcp: "0A", udp: "07" } as const;

/** The sockets of this network namespace that wait for clients. */
export function hostListeners(): Listener[] {
  return (["tcp", "udp"] as const).flatMap((protocol) =>
    [protocol, `${protocol}6`]
      .flatMap(procNetRows)
      .filter((fields) => fields[3] === WAITING[protocol])
      .map(([, local = ""]): Listener => {
        const [hex = "", port = ""] = local.split(":");
        const written = ipaddr.fromByteArray([...Buffer.from(hex, "hex").swap32()]).toString();
        return { addr: canonical(written) ?? written, port: Number.parseInt(port, 16), protocol };
      }),
  );
}
