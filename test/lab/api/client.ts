import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { text } from "node:stream/consumers";
import type { ApiObject } from "../objects/store.ts";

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
    this.#agent = new Agent({ ca: certificate, servername: "kubernetes", keepAlive: true, maxSockets: 16 });
  }

  /** Gives the status and the body, whatever they are. */
  async request(method: string, path: string, body?: object): Promise<{ status: number; body: string }> {
    const headers = {
      authorization: `Bearer ${this.token}`,
      "content-type": method === "PATCH" ? "application/apply-patch+yaml" : "application/json",
    };
    const sent = request({ socketPath: this.socketPath, agent: this.#agent, method, path, headers });
    const [response] = (await once(sent.end(body && JSON.stringify(body)), "response")) as [IncomingMessage];
    return { status: response.statusCode ?? 0, body: await text(response) };
  }

  async get<T>(path: string): Promise<T> {
    return JSON.parse(await this.#expect("GET", path));
  }

  async apply(object: ApiObject): Promise<void> {
    const { apiVersion, kind, metadata, status } = object;
    const query = "?fieldManager=lab&force=true";
    await this.#expect("PATCH", pathOf(object) + query, { ...object, status: undefined });
    if (!status) return;
    const identity = { name: metadata.name, namespace: metadata.namespace };
    await this.#expect("PATCH", `${pathOf(object)}/status${query}`, {
      apiVersion,
      kind,
      metadata: identity,
      status,
    });
  }

  async delete(object: ApiObject): Promise<void> {
    await this.#expect("DELETE", `${pathOf(object)}?gracePeriodSeconds=0`);
  }

  dropConnections(): void {
    this.#agent.destroy();
  }

  async #expect(method: string, path: string, body?: object): Promise<string> {
    const response = await this.request(method, path, body);
    if (response.status < 300 || (method === "DELETE" && response.status === 404)) return response.body;
    throw new Error(`${method} ${path} gave ${response.status}: ${response.body}`);
  }
}
