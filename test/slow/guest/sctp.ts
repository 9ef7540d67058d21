/** Real SCTP sockets on the lab's hosts, by sctp.c. */
import { createInterface } from "node:readline";
import { cTool } from "../../lab/c-tool.ts";
import { familyOf } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { until } from "../../lab/wait.ts";

/** Long enough for a packet that was too big to be sent again. */
const TIMEOUT_MS = 8000;

const tool = () => cTool(new URL("sctp.c", import.meta.url));

export async function serveSctp(host: Host, port = TARGET_PORT): Promise<void> {
  const addresses = host.families.map((family) => host.address(family));
  const server = host.spawn([await tool(), "serve", host.name, String(port), ...addresses]);
  await until(`the SCTP server of ${host.name}`, () => {
    server.assertRunning(`The SCTP server of ${host.name}`);
    return server.stdout;
  });
}

type Command = (...words: (string | number)[]) => Promise<string>;

async function startClient(host: Host): Promise<Command> {
  const client = host.spawn([await tool(), "client", String(TIMEOUT_MS)]);
  const answers = createInterface(client.child.stdout as NodeJS.ReadableStream)[Symbol.asyncIterator]();
  return async (...words) => {
    client.child.stdin?.write(`${words.join(" ")}\n`);
    const { value, done } = await answers.next();
    if (done) throw new Error(`The SCTP client of ${host.name} has ended: ${(await client.ended).stderr}`);
    return value;
  };
}

const clients = new WeakMap<Host, Promise<Command>>();

/** An association's calls give "ok", or what went wrong. One that failed to open has only `error`. */
export async function associate(host: Host, address: string, port: number, fromPort = 0) {
  const started = clients.get(host) ?? startClient(host);
  clients.set(host, started);
  const command = await started;
  const family = familyOf(address);
  const from = address === family.loopback ? address : host.address(family);
  const [handle = "", backend, client, clientPort] = (
    await command("open", from, fromPort, address, port)
  ).split(" ");
  const unlessFailed: Command = async (...words) => (backend ? command(...words) : handle);
  return {
    backend,
    client,
    clientPort: Number(clientPort),
    error: backend ? undefined : handle,
    echo: (size = 100, count = 1) => unlessFailed("echo", handle, size, count),
    close: () => unlessFailed("close", handle),
    abort: () => unlessFailed("abort", handle),
  };
}

/** Opens an association, has one message echoed, and shuts it down. Gives the backend's name, or the error. */
export async function dialSctp(host: Host, address: string, port: number): Promise<string | undefined> {
  const association = await associate(host, address, port);
  const echoed = await association.echo();
  await association.close();
  return echoed === "ok" ? association.backend : echoed;
}
