import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { createServer, request, type Server } from "node:https";
import { type AddressInfo, createServer as createTcpServer } from "node:net";
import { apiServerAddress } from "../addresses.ts";
import { bareEnv } from "../host.ts";
import { until } from "../wait.ts";
import { API_PORT } from "./credentials.ts";
import type { ApiServer } from "./server.ts";

/** Where nodes reach the proxy, at the API server's address. */
export const PROXY_PORT = 6444;

const FORWARDER = `
  const net = require("node:net");
  const [path, port, host] = process.argv.slice(1);
  net.createServer((near) => {
    require("node:stream").pipeline(near, net.connect(path), near, () => {});
  }).listen(Number(port), host, () => console.log("listening"));`;

/** One request on its way through the proxy. */
export interface Call {
  readonly resource: string;
  readonly query: URLSearchParams;
  readonly at: number;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** Takes each piece of the server's answer. */
  pass: (chunk: Buffer) => void;
}

/** A proxy in front of the real API server, with its certificate, that injects the faults that a test asks for. */
export class FaultProxy {
  readonly calls: Call[] = [];
  /** Sees each request first. One that it answers or destroys goes no further. */
  fault: (call: Call) => unknown = () => {};
  readonly #server: Server;
  readonly #local = createTcpServer((socket) => this.#server.emit("connection", socket));

  private constructor(
    private readonly api: ApiServer,
    private readonly upstream: string,
  ) {
    const { keyFile, certificate } = api.credentials;
    this.#server = createServer({ key: readFileSync(keyFile), cert: certificate }, (incoming, response) =>
      this.#handle(incoming, response),
    );
  }

  static async start(api: ApiServer): Promise<FaultProxy> {
    const upstream = await api.host.relay(apiServerAddress, API_PORT);
    const proxy = new FaultProxy(api, upstream);
    const path = `${upstream}.proxy`;
    await once(proxy.#server.listen(path), "listening");
    await once(proxy.#local.listen(0, "127.0.0.1"), "listening");
    const command = [process.execPath, "-e", FORWARDER, path, String(PROXY_PORT), apiServerAddress];
    const forwarder = api.host.spawn(command, { env: bareEnv() });
    await until("the proxy to listen", () => forwarder.stdout.includes("listening"));
    return proxy;
  }

  /** For a client in the test's own process. */
  get localUrl(): string {
    return `https://127.0.0.1:${(this.#local.address() as AddressInfo).port}`;
  }

  /** Waits for the open watch of a resource. */
  watch(resource: string): Promise<Call> {
    return until(`a watch of ${resource}`, () =>
      this.calls.findLast(
        (call) => call.resource === resource && call.query.has("watch") && !call.response.destroyed,
      ),
    );
  }

  /** Cuts the open requests for one resource, or for all. */
  cut(resource?: string): void {
    for (const call of this.calls) if (!resource || call.resource === resource) call.response.destroy();
  }

  /** Cuts every request until `mend`. */
  fail(): void {
    this.fault = ({ response }) => response.destroy();
    this.cut();
  }

  mend(): void {
    this.fault = () => {};
  }

  close(): void {
    this.cut();
    this.#local.close();
    this.#server.close();
  }

  async #handle(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const { pathname, searchParams } = new URL(incoming.url ?? "", "https://kubernetes");
    const call: Call = {
      resource: pathname.split("/").at(-1) ?? "",
      query: searchParams,
      at: performance.now(),
      request: incoming,
      response,
      pass: (chunk) => response.write(chunk),
    };
    this.calls.push(call);
    await this.fault(call);
    if (response.destroyed || response.writableEnded) return;

    const { method, url: path, headers } = incoming;
    const tls = { ca: this.api.credentials.certificate, servername: "kubernetes", agent: false };
    const sent = request({ socketPath: this.upstream, method, path, headers, ...tls }, (answer) => {
      response.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
      answer.on("data", (chunk) => call.pass(chunk));
      answer.on("end", () => response.end());
      answer.on("error", () => response.destroy());
    });
    sent.on("error", () => response.destroy());
    response.on("close", () => sent.destroy());
    incoming.pipe(sent);
  }
}
