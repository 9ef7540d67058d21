import { createServer, type Server } from "node:http";
import type { Socket } from "node:net";
import { codeOf } from "../fault.ts";

export interface Answer {
  readonly status: number;
  readonly body: string;
  readonly headers: Readonly<Record<string, string>>;
}

export type Handler = (request: { path: string; localAddress: string }) => Answer | Promise<Answer>;

export interface BindAddress {
  readonly host: string;
  readonly port: number;
  readonly backlog?: number;
}

export function text(status: number, body: string): Answer {
  return { status, body, headers: { "Content-Type": "text/plain; charset=utf-8" } };
}

export function json(status: number, body: object, headers: Record<string, string> = {}): Answer {
  return { status, body: JSON.stringify(body), headers: { "Content-Type": "application/json", ...headers } };
}

export const NOT_FOUND: Answer = text(404, "404 page not found\n");

const MAX_CONNECTIONS = 512;

function bind(server: Server, address: BindAddress): Promise<Server> {
  return new Promise((resolve, reject) => {
    server.once("error", reject);
    server.listen(address, () => resolve(server));
  });
}

/** Anyone may reach these ports, so a request gets little time and little room. */
export async function serve(address: BindAddress, handler: Handler): Promise<Server> {
  const limits = {
    headersTimeout: 5000,
    requestTimeout: 5000,
    connectionsCheckingInterval: 1000,
    maxHeaderSize: 8192,
  };
  const server = createServer(limits, async (request, response) => {
    const path = (request.url ?? "").split("?")[0] ?? "";
    const answer = await Promise.resolve({ path, localAddress: request.socket.localAddress ?? "" })
      .then(handler)
      .catch(() => text(500, "internal error\n"));
    response
      .writeHead(answer.status, {
        ...answer.headers,
        "X-Content-Type-Options": "nosniff",
        "Content-Length": Buffer.byteLength(answer.body),
      })
      .end(answer.body);
  });
  server.timeout = 10_000;
  // At the limit the oldest makes way, or idle connections could shut out every probe.
  const open = new Set<Socket>();
  server.on("connection", (socket) => {
    open.add(socket.once("close", () => open.delete(socket)));
    const [oldest] = open;
    if (oldest && open.size > MAX_CONNECTIONS && open.delete(oldest)) oldest.destroy();
  });
  // A failed accept() must not end the agent.
  server.on("error", () => {});
  if (address.host !== "0.0.0.0" && address.host !== "::") return bind(server, address);
  // As in Go, either unspecified address means both families, where the node has both.
  return bind(server, { ...address, host: "::" }).catch((error) => {
    if (codeOf(error) !== "EAFNOSUPPORT" && codeOf(error) !== "EADDRNOTAVAIL") throw error;
    return bind(server, { ...address, host: "0.0.0.0" });
  });
}

export function close(server: Server): void {
  server.close();
  server.closeAllConnections();
}
