import { createSocket } from "node:dgram";
import { connect, isIPv6 } from "node:net";
import { codeOf } from "../../fault.ts";
import { splitHostPort } from "../../model/address.ts";
import type { Transport } from "../../plan/plan.ts";

/** "silent" is for UDP and SCTP: the host is there, and nothing is known of the port. */
export type Reach = "open" | "closed" | "silent" | "unreachable";

const TIMEOUT_MS = 1500;
const AT_ONCE = 200;

function tcp(host: string, port: number): Promise<Reach> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: TIMEOUT_MS });
    const end = (reach: Reach): void => {
      socket.destroy();
      resolve(reach);
    };
    socket.on("connect", () => end("open")).on("timeout", () => end("unreachable"));
    socket.on("error", (error) => end(codeOf(error) === "ECONNREFUSED" ? "closed" : "unreachable"));
  });
}

/** A UDP server need not answer, so silence says nothing. Then TCP tells whether the host is there. */
async function udp(host: string, port: number): Promise<Reach> {
  const socket = createSocket(isIPv6(host) ? "udp6" : "udp4");
  const heard = new Promise<Reach | undefined>((resolve) => {
    socket.on("message", () => resolve("open"));
    socket.on("error", (error) => resolve(codeOf(error) === "ECONNREFUSED" ? "closed" : "unreachable"));
    socket.on("connect", () => socket.send("\n"));
    socket.connect(port, host);
    setTimeout(() => resolve(undefined), TIMEOUT_MS / 3).unref();
  });
  const [answer, overTcp] = await Promise.all([heard, tcp(host, port)]);
  socket.close();
  return answer ?? (overTcp === "unreachable" ? "unreachable" : "silent");
}

/** Node.js has no SCTP sockets, so this only asks by TCP whether the host is there. */
async function sctp(host: string, port: number): Promise<Reach> {
  return (await tcp(host, port)) === "unreachable" ? "unreachable" : "silent";
}

/** Connects from this node straight to each backend. */
export async function probe(backends: readonly string[], protocol: Transport): Promise<Map<string, Reach>> {
  const results = new Map<string, Reach>();
  for (let i = 0; i < backends.length; i += AT_ONCE) {
    const one = async (backend: string): Promise<void> => {
      const { host, port = 0 } = splitHostPort(backend);
      results.set(backend, await { tcp, udp, sctp }[protocol](host, port));
    };
    await Promise.all(backends.slice(i, i + AT_ONCE).map(one));
  }
  return results;
}
