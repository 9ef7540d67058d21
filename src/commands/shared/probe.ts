import { createSocket } from "node:dgram";
import { connect, isIPv6 } from "node:net";
import { codeOf } from "../../fault.ts";
import { splitHostPort } from "../../model/address.ts";
import type { Transport } from "../../plan/plan.ts";

/** "silent" is for UDP and SCTP: the host is there, and nothing is known of the port. */
export type Reach = "open" | "closed" | "silent" | "unreachable";

export interface Attempt {
  readonly reach: Reach;
  /** These two are of the TCP handshake, which every probe tries. */
  readonly sourcePort?: number | undefined;
  readonly error?: string | undefined;
}

const TIMEOUT_MS = 1500;
const AT_ONCE = 200;

function tcp(host: string, port: number): Promise<Attempt> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: TIMEOUT_MS });
    const end = (reach: Reach, error?: string): void => {
      resolve({ reach, sourcePort: socket.localPort, error });
      socket.destroy();
    };
    socket.on("connect", () => end("open")).on("timeout", () => end("unreachable"));
    socket.on("error", (error) =>
      end(codeOf(error) === "ECONNREFUSED" ? "closed" : "unreachable", codeOf(error)),
    );
  });
}

/** Node.js has no SCTP sockets, so this only asks by TCP whether the host is there. */
async function sctp(host: string, port: number): Promise<Attempt> {
  const overTcp = await tcp(host, port);
  return { ...overTcp, reach: overTcp.reach === "unreachable" ? "unreachable" : "silent" };
}

/** A UDP server need not answer, so silence says nothing. Then TCP tells whether the host is there. */
async function udp(host: string, port: number): Promise<Attempt> {
  const socket = createSocket(isIPv6(host) ? "udp6" : "udp4");
  const heard = new Promise<Reach | undefined>((resolve) => {
    socket.on("message", () => resolve("open"));
    socket.on("error", (error) => resolve(codeOf(error) === "ECONNREFUSED" ? "closed" : "unreachable"));
    socket.on("connect", () => socket.send("\n"));
    socket.connect(port, host);
    setTimeout(() => resolve(undefined), TIMEOUT_MS / 3).unref();
  });
  const [answer, ofHost] = await Promise.all([heard, sctp(host, port)]);
  socket.close();
  return { ...ofHost, reach: answer ?? ofHost.reach };
}

/** Connects from this process's network namespace to each target. */
export async function attempt(
  targets: readonly string[],
  protocol: Transport,
): Promise<Map<string, Attempt>> {
  const results = new Map<string, Attempt>();
  for (let i = 0; i < targets.length; i += AT_ONCE) {
    const one = async (target: string): Promise<void> => {
      const { host, port = 0 } = splitHostPort(target);
      results.set(target, await { tcp, udp, sctp }[protocol](host, port));
    };
    await Promise.all(targets.slice(i, i + AT_ONCE).map(one));
  }
  return results;
}

export async function probe(targets: readonly string[], protocol: Transport): Promise<Map<string, Reach>> {
  return new Map(Array.from(await attempt(targets, protocol), ([target, { reach }]) => [target, reach]));
}
