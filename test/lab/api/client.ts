import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { dirname } from "node:path";
import { text } from "node:stream/consumers";
import type { ApiObject } from "../objects/store.ts";

const APPLY = "application/apply-patch+yaml";
const MERGE = "application/merge-patch+json";

function pathOf({ apiVersion, kind, metadata }: ApiObject): string {
  const group = apiVersion === "v1" ? "/api/v1" : `/apis/${apiVersion}`;
  const scope = metadata.namespace ? `/namespaces/${metadata.namespace}` : "";
  return `${group}${scope}/${kind.toLowerCase()}s/${metadata.name}`;
}

/** Talks to the API server through a Unix socket, since the tests are in no lab's network. */
export class ApiClient {
  readonly #agent: Agent;

  constructor(
    private readonly socketPath: string,
    certificate: string,
    private readonly token: string,
  ) {
    // The server closes a connection that has been idle for 90 s, and a request at that moment would fail.
    const pool = { keepAlive: true, maxSockets: 16, timeout: 60_000 };
    this.#agent = new Agent({ ca: certificate, servername: "kubernetes", ...pool });
  }

  /** Gives the status and the body, whatever they are. */
  async request(
    method: string,
    path: string,
    body?: object,
    type = "application/json",
  ): Promise<{ status: number; body: string }> {
    const headers = {
      authorization: `Bearer ${this.token}`,
      "content-type": type,
    };
    const sent = request({ socketPath: this.socketPath, agent: this.#agent, method, path, headers });
    const [response] = (await once(sent.end(body && JSON.stringify(body)), "response")) as [IncomingMessage];
    return { status: response.statusCode ?? 0, body: await text(response) };
  }

  async get<T>(path: string): Promise<T> {
    return JSON.parse(await this.#expect("GET", path));
  }

  async apply(object: ApiObject): Promise<void> {
    const { status, ...rest } = object;
    await this.#expect("PATCH", `${pathOf(object)}?fieldManager=lab&force=true`, rest, APPLY);
    // Not applied, since that allows a Node only one InternalIP.
    if (status) await this.#expect("PATCH", `${pathOf(object)}/status`, { status }, MERGE);
  }

  /** Quicker than `apply`, for an object that does not exist yet and has no status. */
  async create(object: ApiObject): Promise<void> {
    await this.#expect("POST", dirname(pathOf(object)), object);
  }

  /** Quicker than `apply`, for an object that exists. */
  async replace(object: ApiObject): Promise<void> {
    await this.#expect("PUT", pathOf(object), object);
  }

  async delete(object: ApiObject): Promise<void> {
    await this.#expect("DELETE", `${pathOf(object)}?gracePeriodSeconds=0`);
  }

  dropConnections(): void {
    this.#agent.destroy();
  }

  async #expect(method: string, path: string, body?: object, type?: string): Promise<string> {
    const response = await this.request(method, path, body, type);
    if (response.status < 300 || (method === "DELETE" && response.status === 404)) return response.body;
    throw new Error(`${method} ${path} gave ${response.status}: ${response.body}`);
  }
}
