import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest, type RequestOptions } from "node:https";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";
import { checkServerIdentity } from "node:tls";
import { hostOf, splitHostPort } from "../../model/address.ts";
import { fieldAt } from "../../model/problem.ts";
import { oneLine } from "../../model/text.ts";
import type { Access } from "./access.ts";

export interface ApiRequest {
  /** GET by default. */
  readonly method?: string;
  /** Such as /api/v1/services. */
  readonly path: string;
  readonly query?: Readonly<Record<string, string>>;
  /** Sent as JSON. */
  readonly body?: unknown;
  /** For a PATCH. The default is application/json. */
  readonly contentType?: string;
  /** The default is application/json. */
  readonly accept?: string | undefined;
  readonly signal?: AbortSignal;
  /** How long the server may send nothing. */
  readonly silenceMs?: number;
}

/** A refusal by the API server: an HTTP status, or an ERROR event of a watch. */
export class ApiError extends Error {
  override readonly name: string = "ApiError";
  readonly status: number;
  /** 0 unless the server asked for a pause. */
  readonly retryAfterMs: number;

  /** `body` is a Status object, if the server sent one. */
  constructor(status: number, body: unknown, retryAfter?: string) {
    const message = fieldAt(body, "message");
    super(`the API server answered ${status}${typeof message === "string" ? `: ${oneLine(message)}` : ""}`);
    this.status = status;
    this.retryAfterMs = (Number(retryAfter ?? fieldAt(body, "details", "retryAfterSeconds")) || 0) * 1000;
  }
}

/** The server sent nothing for too long. */
export class ReadTimeout extends Error {
  override readonly name: string = "ReadTimeout";
  /** True if the server had accepted the request first, as it has for a watch with nothing to tell. */
  readonly accepted: boolean;

  constructor(milliseconds: number, accepted: boolean) {
    super(`the API server sent nothing for ${milliseconds / 1000} s`);
    this.accepted = accepted;
  }
}

const SILENCE_MS = 30_000;
const KEEP_ALIVE_MS = 15_000;
const CONNECT_MS = 5000;
/** Every API server's certificate has it, or pods could not use the `kubernetes` Service. */
const IN_CLUSTER_NAME = "kubernetes.default.svc";

export class ApiClient {
  readonly server: string;
  /** There is no status when no answer came. */
  onAnswer: (request: ApiRequest, status: number | undefined, seconds: number) => void = () => {};
  /** Other addresses of the same server, each as address:port. They are tried in turn when a request gets no answer. */
  otherServers: () => readonly string[] = () => [];
  readonly #access: Access;
  /** The one of those that is in use, if any. */
  #other: string | undefined;

  constructor(access: Access) {
    this.#access = access;
    this.server = access.server.origin;
  }

  /** The server and any proxy, for messages. */
  get description(): string {
    const others = this.#other === undefined ? "" : ` or ${this.#other}`;
    return `${this.server}${others}${this.#access.proxy ? ` through the proxy ${this.#access.proxy}` : ""}`;
  }

  /** Gives the JSON answer. Rejects with an ApiError unless the status is 2xx. */
  async request(request: ApiRequest): Promise<unknown> {
    const body = await this.#read(request, text);
    return body === "" ? undefined : JSON.parse(body);
  }

  /** Passes on the answer's lines as they come. A last line that was cut short is an error. */
  stream(request: ApiRequest, onLine: (line: string) => void): Promise<void> {
    return this.#read(request, async (input) => {
      // The loop gets the input's errors. One that comes after `onLine` has thrown must not end the process.
      const lines = createInterface({ input }).on("error", () => {});
      let endsWhole = true;
      input.on("data", (chunk: string) => {
        endsWhole = chunk.endsWith("\n");
      });
      // readline would pass on a last line that has no end.
      input.prependListener("end", () => lines.close());
      for await (const line of lines) if (line.trim() !== "") onLine(line);
      if (!endsWhole) throw new Error("the answer ended in the middle of a line");
    });
  }

  async #read<T>(request: ApiRequest, consume: (response: IncomingMessage) => Promise<T>): Promise<T> {
    const { signal, silenceMs = SILENCE_MS } = request;
    signal?.throwIfAborted();
    // Not AbortSignal.any: Node 20 keeps a little of each one for as long as the outer signal lives.
    const ending = new AbortController();
    const end = (): void => ending.abort(signal?.reason);
    signal?.addEventListener("abort", end);
    let accepted = false;
    const timer = setTimeout(() => ending.abort(new ReadTimeout(silenceMs, accepted)), silenceMs);
    try {
      const response = await this.#timed(request, ending.signal);
      const status = response.statusCode ?? 0;
      if (status === 401) this.#access.forgetCredentials();
      if (status < 200 || status > 299) throw await refusal(status, response);
      accepted = true;
      return await consume(response.on("data", () => timer.refresh()));
    } catch (error) {
      throw ending.signal.aborted ? ending.signal.reason : error;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      ending.abort();
    }
  }

  /** A server's own address is no proof, since a kubelet's certificate has one too. */
  #route(): RequestOptions {
    if (this.#other === undefined) return {};
    const { host, port } = splitHostPort(this.#other);
    return {
      hostname: host,
      port,
      checkServerIdentity: (_, certificate) =>
        checkServerIdentity(hostOf(this.#access.server), certificate) &&
        checkServerIdentity(IN_CLUSTER_NAME, certificate),
    };
  }

  #tryNextServer(): void {
    const others = this.#access.server.protocol === "https:" ? this.otherServers() : [];
    this.#other = others[this.#other === undefined ? 0 : others.indexOf(this.#other) + 1];
  }

  async #timed(request: ApiRequest, signal: AbortSignal): Promise<IncomingMessage> {
    const started = performance.now();
    const tried = this.#other;
    let response: IncomingMessage | undefined;
    try {
      // A credential plugin or a proxy that hangs does not heed the signal.
      const aborted = once(signal, "abort").then(() => Promise.reject(signal.reason));
      response = await Promise.race([this.#send(request, signal), aborted]);
      return response;
    } finally {
      // Requests that fail together move on by one, or they could skip the address that works.
      const calledOff = !response && request.signal?.aborted;
      if (!response && !calledOff && tried === this.#other) this.#tryNextServer();
      if (!calledOff) this.onAnswer(request, response?.statusCode, (performance.now() - started) / 1000);
    }
  }

  async #send(request: ApiRequest, signal: AbortSignal): Promise<IncomingMessage> {
    const { method = "GET", path, query, body, contentType = "application/json" } = request;
    const url = new URL(this.#access.server);
    url.pathname = url.pathname.replace(/\/$/, "") + path;
    url.search = new URLSearchParams(query).toString();
    const options = await this.#access.authorize();
    signal.throwIfAborted();
    const headers = {
      ...options.headers,
      Accept: request.accept ?? "application/json",
      "User-Agent": "fairlead",
      ...(body === undefined ? {} : { "Content-Type": contentType }),
    };
    const send = url.protocol === "http:" ? httpRequest : httpsRequest;
    return new Promise((resolve, reject) => {
      send(url, { ...options, ...this.#route(), method, headers, signal }, (response) =>
        resolve(response.setEncoding("utf8")),
      )
        .on("socket", watchForSilence)
        .on("error", reject)
        .end(body === undefined ? undefined : JSON.stringify(body));
    });
  }
}

/** An address that has been withdrawn answers nothing, not even with a reset. */
function watchForSilence(socket: Socket): void {
  socket.setKeepAlive(true, KEEP_ALIVE_MS);
  const giveUp = (): unknown =>
    socket.connecting && socket.destroy(new Error(`no connection within ${CONNECT_MS / 1000} s`));
  if (socket.connecting) setTimeout(giveUp, CONNECT_MS).unref();
}

async function refusal(status: number, response: IncomingMessage): Promise<ApiError> {
  // A proxy in between may answer with anything, and then the status says enough.
  const body: unknown = await json(response).catch(() => undefined);
  return new ApiError(status, body, response.headers["retry-after"]);
}
