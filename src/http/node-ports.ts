import type { Server } from "node:http";
import type { SyncEvents } from "../agent/events.ts";
import type { Health } from "../agent/health.ts";
import { messageOf } from "../fault.ts";
import { canonical, familyOf } from "../model/address.ts";
import { objectKey, type ServiceRecord } from "../model/records.ts";
import type { Store } from "../model/store.ts";
import { type Answer, close, json, serve } from "./server.ts";

export interface NodePortParts {
  readonly store: Store;
  readonly nodeName: string;
  readonly health: Health;
  readonly events: SyncEvents;
  /** Whether NodePorts are served on one of the node's addresses. */
  readonly serves: (address: string) => boolean;
}

const RETRY_MS = 2000;

/** Tells load balancers whether a Service with externalTrafficPolicy Local has a ready pod here. */
export class HealthCheckNodePorts {
  readonly #parts: NodePortParts;
  /** The Services that have a healthCheckNodePort. */
  readonly #services = new Map<string, ServiceRecord>();
  /** Undefined while it is being bound. */
  readonly #servers = new Map<number, Server | undefined>();
  #byPort = new Map<number, ServiceRecord>();
  #stale = true;
  #known = false;
  #retry: NodeJS.Timeout | undefined;

  constructor(parts: NodePortParts) {
    this.#parts = parts;
    for (const [key, service] of parts.store.all("Service")) this.#note(key, service);
    parts.events.on("change", (change) => change.kind === "Service" && this.#note(change.key, change.after));
    parts.events.on("idle", () => this.#stale && this.#reconcile());
  }

  /** Undefined until the Services are known. */
  get ports(): number[] | undefined {
    return this.#known ? [...this.#byPort.keys()] : undefined;
  }

  close(): void {
    this.#services.clear();
    this.#reconcile();
    clearTimeout(this.#retry);
  }

  #note(key: string, service: ServiceRecord | undefined): void {
    if (this.#services.delete(key)) this.#stale = true;
    if (!service?.healthCheckNodePort) return;
    this.#services.set(key, service);
    this.#stale = true;
  }

  #reconcile(): void {
    this.#stale = false;
    this.#known = true;
    this.#byPort = new Map(
      Array.from(this.#services.values(), (service) => [service.healthCheckNodePort, service]),
    );
    for (const [port, server] of this.#servers) {
      if (this.#byPort.has(port) || !server) continue;
      close(server);
      this.#servers.delete(port);
    }
    for (const [port, service] of this.#byPort) {
      if (!this.#servers.has(port)) void this.#open(port, service);
    }
  }

  async #open(port: number, service: ServiceRecord): Promise<void> {
    this.#servers.set(port, undefined);
    try {
      const server = await serve({ host: "::", port }, ({ localAddress }) =>
        this.#answer(port, localAddress),
      );
      server.prependListener("connection", (socket) => {
        if (!this.#parts.serves(canonical(socket.localAddress ?? "") ?? "::")) socket.resetAndDestroy();
      });
      this.#servers.set(port, server);
      if (!this.#byPort.has(port)) this.#reconcile();
    } catch (error) {
      this.#servers.delete(port);
      const message = `healthCheckNodePort ${port} is not served: ${messageOf(error)}. Free that port; it is tried again.`;
      const notice = { reason: "FailedToStartServiceHealthcheck", message, thisNodeOnly: true };
      this.#parts.events.emit("notice", { ...service, kind: "Service", deleting: false }, notice);
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.#reconcile(), RETRY_MS).unref();
    }
  }

  /** A load balancer checks each family by itself, and must hear of that family's pods. */
  #answer(port: number, localAddress: string): Answer {
    const { store, nodeName, health } = this.#parts;
    const { namespace = "", name = "" } = this.#byPort.get(port) ?? {};
    const family = familyOf(canonical(localAddress) ?? "::");
    const addresses = store
      .slicesOf(objectKey(namespace, name))
      .flatMap((slice) => (slice.family === family ? slice.endpoints : []))
      .flatMap((endpoint) => (endpoint.ready && endpoint.nodeName === nodeName ? endpoint.address : []));
    const localEndpoints = new Set(addresses).size;
    return json(
      localEndpoints > 0 && health.healthy ? 200 : 503,
      { service: { namespace, name }, localEndpoints, serviceProxyHealthy: health.healthy },
      { "X-Load-Balancing-Endpoint-Weight": String(localEndpoints) },
    );
  }
}
