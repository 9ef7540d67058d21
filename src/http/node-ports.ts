import type { Server } from "node:http";
import type { Context } from "../agent/context.ts";
import type { Controller, Result } from "../agent/controller.ts";
import { nodeOf, splitOwnerId } from "../agent/planner.ts";
import { messageOf } from "../fault.ts";
import { canonical, familyOf } from "../model/address.ts";
import { objectKey, type ServiceRecord } from "../model/records.ts";
import { servesNodePorts } from "../plan/node.ts";
import { type Answer, close, json, serve } from "./server.ts";

/** Tells load balancers whether a Service with externalTrafficPolicy Local has a ready pod here. */
export class HealthCheckNodePorts implements Controller {
  readonly name: string = "health-check-ports";
  readonly #context: Context;
  /** The Services that have a healthCheckNodePort. */
  readonly #services = new Map<string, ServiceRecord>();
  /** By the key of a Service that leads to the endpoints of others. */
  readonly #endpointsOf = new Map<string, readonly string[]>();
  readonly #servers = new Map<number, Server>();
  #byPort = new Map<number, ServiceRecord>();
  #hasRound = false;
  pending: boolean = true;

  constructor(context: Context) {
    const { store, events, enqueue } = context;
    this.#context = context;
    for (const [key, service] of store.all("Service")) this.#note(key, service);
    events.on("change", (change) => change.kind === "Service" && this.#note(change.key, change.after));
    events.on("planned", (owner, plan) => {
      const [kind, key] = splitOwnerId(owner);
      if (plan?.endpointsOf) this.#endpointsOf.set(key, plan.endpointsOf);
      else if (kind === "Service") this.#endpointsOf.delete(key);
    });
    // After a round, so that no load balancer is invited before its frontend is there.
    events.on("idle", () => {
      this.#hasRound = true;
      if (this.pending) enqueue(this);
    });
  }

  async reconcile(): Promise<Result> {
    if (!this.#hasRound) return {};
    this.pending = false;
    this.#byPort = new Map(Array.from(this.#services.values(), (each) => [each.healthCheckNodePort, each]));
    this.#context.events.emit("healthCheckPorts", [...this.#byPort.keys()]);
    for (const [port, server] of this.#servers) {
      if (this.#byPort.has(port)) continue;
      close(server);
      this.#servers.delete(port);
    }
    const missing = [...this.#byPort].filter(([port]) => !this.#servers.has(port));
    await Promise.all(missing.map(([port, service]) => this.#open(port, service)));
    return { failed: this.#servers.size < this.#byPort.size };
  }

  stop(): void {
    for (const server of this.#servers.values()) close(server);
  }

  #note(key: string, service: ServiceRecord | undefined): void {
    if (this.#services.delete(key)) this.pending = true;
    if (!service?.healthCheckNodePort) return;
    this.#services.set(key, service);
    this.pending = true;
  }

  async #open(port: number, service: ServiceRecord): Promise<void> {
    const { store, options, events } = this.#context;
    try {
      const server = await serve({ host: "::", port }, ({ localAddress }) =>
        this.#answer(port, localAddress),
      );
      server.prependListener("connection", (socket) => {
        const address = canonical(socket.localAddress ?? "") ?? "::";
        if (!servesNodePorts(address, nodeOf(store, options), options.nodePortAddresses))
          socket.resetAndDestroy();
      });
      this.#servers.set(port, server);
    } catch (error) {
      const message = `healthCheckNodePort ${port} is not served: ${messageOf(error)}. Free that port; it is tried again.`;
      const notice = { reason: "FailedToStartServiceHealthcheck", message, thisNodeOnly: true };
      events.emit("notice", { ...service, kind: "Service", deleting: false }, notice);
    }
  }

  /** A load balancer checks each family by itself, and must hear of that family's pods. */
  #answer(port: number, localAddress: string): Answer {
    const {
      store,
      options: { nodeName },
      health,
    } = this.#context;
    const { namespace = "", name = "" } = this.#byPort.get(port) ?? {};
    const family = familyOf(canonical(localAddress) ?? "::");
    const key = objectKey(namespace, name);
    const addresses = (this.#endpointsOf.get(key) ?? [key])
      .flatMap((service) => store.slicesOf(service))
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
