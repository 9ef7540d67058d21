import { createSocket } from "node:dgram";
import { once } from "node:events";
import { isIPv6 } from "node:net";
import type { Endpoint } from "../../datapath/maps/layout.ts";

/** The address that this node would dial from, if it has a route there. Connecting a UDP socket sends nothing. */
export async function sourceAddressFor({ addr, port }: Endpoint): Promise<string | undefined> {
  const socket = createSocket(isIPv6(addr) ? "udp6" : "udp4");
  try {
    socket.connect(port, addr);
    await once(socket, "connect");
    return socket.address().address.replace(/%.*/, "");
  } catch {
    return undefined;
  } finally {
    socket.close();
  }
}
