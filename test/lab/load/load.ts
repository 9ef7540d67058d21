import { cTool } from "../c-tool.ts";
import type { Host } from "../host.ts";
import type { Process } from "../process.ts";
import { until } from "../wait.ts";

const tool = () => cTool(new URL("load.c", import.meta.url));

type Mode = "churn" | "flood-tcp" | "flood-udp" | "race" | "segment";

/** Runs one mode of load.c to its end. */
export async function load(
  host: Host,
  mode: Mode,
  address: string,
  ...numbers: number[]
): Promise<Record<string, number>> {
  return JSON.parse(await host.run(await tool(), mode, address, ...numbers.map(String)));
}

/** Starts the server that "churn" expects. */
export async function greeter(host: Host, address: string, port: number): Promise<Process> {
  const server = host.spawn([await tool(), "greet", address, String(port)]);
  await until("the server", () => server.assertRunning("The server") ?? server.stdout.includes("listening"));
  return server;
}
