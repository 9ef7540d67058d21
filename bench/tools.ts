/** Starts the programs of tools/ on the measured CPU, and talks to them. */
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { fileURLToPath } from "node:url";
import { apiServerAddress } from "../test/lab/addresses.ts";
import { API_PORT } from "../test/lab/api/credentials.ts";
import type { ApiServer } from "../test/lab/api/server.ts";
import { cTool } from "../test/lab/c-tool.ts";
import { bareEnv, type Host } from "../test/lab/host.ts";
import { type Process, run } from "../test/lab/process.ts";
import { MEASURED } from "./cpus.ts";
import { PORTS } from "./objects.ts";

const source = (name: string): URL => new URL(`tools/${name}`, import.meta.url);

export class Tool {
  readonly process: Process;
  readonly #lines: AsyncIterator<string>;

  constructor(host: Host, command: readonly string[]) {
    this.process = host.spawn([...MEASURED, ...command], { env: bareEnv() });
    this.#lines = createInterface(this.process.child.stdout as Readable)[Symbol.asyncIterator]();
  }

  /** A program prints one line once it is ready. */
  static async start(host: Host, command: readonly string[]): Promise<Tool> {
    const tool = new Tool(host, command);
    await tool.numbers();
    return tool;
  }

  async numbers(): Promise<number[]> {
    const { done, value } = await this.#lines.next();
    if (!done) return value.split(" ").map(Number);
    throw new Error(
      `${this.process.child.spawnargs.join(" ")} has ended: ${(await this.process.ended).stderr}`,
    );
  }

  async number(): Promise<number> {
    return (await this.numbers())[0] ?? Number.NaN;
  }

  tell(...words: (string | number)[]): this {
    this.process.child.stdin?.write(`${words.join(" ")}\n`);
    return this;
  }
}

export async function startServer(host: Host, letter: "a" | "b"): Promise<Tool> {
  return Tool.start(host, [await cTool(source("server.c")), letter, ...Object.values(PORTS).map(String)]);
}

export async function startClient(host: Host): Promise<Tool> {
  return Tool.start(host, [await cTool(source("client.c"))]);
}

export function startQueue(host: Host, job: "serve" | "ask", ...numbers: number[]): Promise<Tool> {
  const script = fileURLToPath(source("queue.js"));
  return Tool.start(host, [process.execPath, script, job, ...[PORTS.greet, ...numbers].map(String)]);
}

export async function startFlood(host: Host, folder: string, options: readonly string[]): Promise<Tool> {
  const object = join(folder, "flood.bpf.o");
  const includes = `/usr/include/${(await run("uname", ["-m"])).trim()}-linux-gnu`;
  const flags = ["-target", "bpf", "-O2", "-g", "-Wall", "-Werror", "-idirafter", includes];
  await run("clang", [...flags, "-c", fileURLToPath(source("flood.bpf.c")), "-o", object]);
  return Tool.start(host, [await cTool(source("flood.c"), "-lbpf"), object, ...options]);
}

export function spawnBare(host: Host, api: ApiServer, job: "list" | "watch", slice: string = ""): Tool {
  const { certificateFile, tokens } = api.credentials;
  const server = `https://${apiServerAddress}:${API_PORT}`;
  const script = fileURLToPath(source("bare.js"));
  return new Tool(host, [process.execPath, script, job, server, certificateFile, tokens.fairlead, slice]);
}
