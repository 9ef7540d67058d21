import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { tempFolder } from "./context.ts";

export type Answer = (response: ServerResponse, request: IncomingMessage) => void;

export interface Seen {
  readonly query: Record<string, string>;
  readonly authorization: string | undefined;
  readonly at: number;
}

export interface ScriptedApi {
  readonly kubeconfig: string;
  readonly tokenFile: string;
  /** The requests for Services. */
  readonly seen: Seen[];
}

export function page(items: object[], resourceVersion: string = "1", next: string = ""): Answer {
  return (response) => response.end(JSON.stringify({ metadata: { resourceVersion, continue: next }, items }));
}

export function event(type: string, object: object): string {
  return `${JSON.stringify({ type, object })}\n`;
}

export function text(body: string): Answer {
  return (response) => response.end(body);
}

export function refuse(code: number, headers: Record<string, string> = {}): Answer {
  return (response) => response.writeHead(code, headers).end(JSON.stringify({ code, message: "no" }));
}

export const quiet: Answer = (response) => response.flushHeaders();

/** Answers the requests for Services from a script. Otherwise lists are empty and watches quiet. */
export async function scriptedApi(...script: Answer[]): Promise<ScriptedApi> {
  const seen: Seen[] = [];
  const server = createServer((request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? "", "http://localhost");
    const query = Object.fromEntries(searchParams);
    const scripted = pathname === "/api/v1/services";
    if (scripted) seen.push({ query, authorization: request.headers.authorization, at: performance.now() });
    ((scripted && script.shift()) || (query.watch ? quiet : page([])))(response, request);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => {
    server.close().closeAllConnections();
  });
  const folder = tempFolder();
  const api = { kubeconfig: join(folder, "kubeconfig"), tokenFile: join(folder, "token"), seen };
  const cluster = { server: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
  writeFileSync(api.tokenFile, "first\n");
  writeFileSync(api.kubeconfig, kubeconfigText(cluster, { tokenFile: "token" }));
  return api;
}

export function kubeconfigText(cluster: object, user: object, current: string = "lab"): string {
  return JSON.stringify({
    "current-context": current,
    contexts: [{ name: "lab", context: { cluster: "lab", user: "agent" } }],
    clusters: [{ name: "lab", cluster }],
    users: [{ name: "agent", user }],
  });
}
