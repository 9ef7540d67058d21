import { cTool } from "../c-tool.ts";
import type { Family } from "../family.ts";
import type { Host } from "../host.ts";
import type { Lab } from "../lab.ts";
import type { Service, ServiceOptions } from "../objects/service.ts";
import type { Process } from "../process.ts";
import { slowdown, until } from "../wait.ts";

const tool = (name: "load" | "lookups" | "hold") => cTool(new URL(`${name}.c`, import.meta.url));

type Mode = "burst" | "churn" | "flood-tcp" | "flood-udp" | "race" | "segment" | "visit";
type Target = readonly [address: string, port: number];

/** Just short of TCP's first retransmission. */
export const LIMIT_MS = 950 * slowdown;

/** Runs one mode of load.c to its end. */
export async function load(
  host: Host,
  mode: Mode,
  address: string,
  ...rest: (number | string)[]
): Promise<Record<string, number>> {
  return JSON.parse(await host.run(await tool("load"), mode, address, ...rest.map(String)));
}

const SERVERS = {
  /** For "churn" and "visit". It closes first. */
  greeter: ["load", "greet"],
  resolver: ["lookups", "answer"],
  holder: ["hold", "serve"],
} as const;

async function startServer(
  host: Host,
  kind: keyof typeof SERVERS,
  [address, port]: Target,
): Promise<Process> {
  const [name, mode] = SERVERS[kind];
  const server = host.spawn([await tool(name), mode, address, String(port)]);
  await until("the server", () => server.assertRunning("The server") ?? server.stdout.includes("listening"));
  return server;
}

let lastPort = 8200;

/** A NodePort Service with one backend, which runs such a server on a port of its own. */
export async function loadService(
  lab: Lab,
  kind: keyof typeof SERVERS,
  backend: Host,
  family: Family,
  options: ServiceOptions = {},
): Promise<{ web: Service; targetPort: number; nodePort: Target; server: Process }> {
  const targetPort = ++lastPort;
  const server = await startServer(backend, kind, [backend.address(family), targetPort]);
  const ports = [{ port: 80, targetPort }];
  const web = await lab.service({ type: "NodePort", backends: [backend], ports, serve: false, ...options });
  return { web, targetPort, nodePort: [lab.nodeA.address(family), web.nodePort], server };
}

export interface Lookups {
  readonly count: number;
  /** As fast as they are answered, by default. */
  readonly perSecond?: number;
  readonly limitMs?: number;
  readonly sources?: readonly string[];
  readonly cpu?: number;
}

/** Makes lookups at a "resolver", and gives up after 10 that were lost. */
export async function lookUp(
  host: Host,
  target: Target,
  { count, perSecond = 1_000_000, limitMs = 2 * LIMIT_MS, sources = [], cpu }: Lookups,
): Promise<{ answered: number; lost: number }> {
  const pin = cpu === undefined ? [] : ["taskset", "--cpu-list", cpu];
  const command = [...pin, await tool("lookups"), "ask", ...target, count, perSecond, limitMs, ...sources];
  return JSON.parse(await host.run(...command.map(String)));
}

/** Connects to a "holder" until one connection fails. `close` throws unless all the others still work. */
export async function holdConnections(host: Host, target: Target, count: number, limitMs = 3 * LIMIT_MS) {
  const client = host.spawn([await tool("hold"), "hold", ...target, count, limitMs].map(String));
  const report = await until(
    "the connections",
    () => client.assertRunning("The client") ?? client.stdout,
    200_000,
  );
  return { open: JSON.parse(report).open as number, close: () => client.output() };
}
