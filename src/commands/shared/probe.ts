import { createSocket } from "node:dgram";
import { connect, isIPv6 } from "node:net";
import { codeOf } from "../../fault.ts";
import { splitHostPort } from "../../model/address.ts";
import type { Transport } from "../../plan/plan.ts";
import type { ExplainedBackend } from "../explain/explainer.ts";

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

/** Tells a fault of the Service from one of the network between the nodes. */
export function diagnose(
  backends: readonly ExplainedBackend[],
  results: ReadonlyMap<string, Reach>,
): string[] {
  const probed = backends.filter(({ backend }) => results.has(backend));
  const having = (reach: Reach): ExplainedBackend[] =>
    probed.filter(({ backend }) => results.get(backend) === reach);
  const list = (some: readonly ExplainedBackend[]): string => some.map(({ backend }) => backend).join(", ");
  const lost = having("unreachable");
  const cutOff = new Set(
    lost
      .filter((backend) => !backend.onThisNode)
      .map(({ node }) => node)
      .filter((node) => node && probed.every((b) => b.node !== node || lost.includes(b))),
  );
  const alone = lost.filter(({ node }) => !cutOff.has(node));
  const closed = having("closed");
  return [
    ...[...cutOff].map(
      (node) =>
        `This node cannot reach the pods of ${node}. Check the CNI's routes, that no firewall blocks its overlay port (UDP 8472 or 4789 for VXLAN), NetworkPolicy, and that they still run.`,
    ),
    ...(alone.length > 0
      ? [`${list(alone)} did not answer. Check that the pod exists, and NetworkPolicy.`]
      : []),
    ...(closed.length > 0
      ? [
          `The network is fine, but nothing listens on ${list(closed)}. Check the Service's targetPort, and that the pod does not listen on localhost only.`,
        ]
      : []),
  ];
}
