import type { ServiceMaps } from "../datapath/maps/service-maps.ts";
import { type Backend, backendId, type Frontend, frontendId, type Plan } from "../plan/plan.ts";

/**
 * The agent may reach the API server through a frontend: in a pod, the `kubernetes` Service's. If that
 * lost its endpoints, the agent could never hear of new ones. So its last backends stay in the maps,
 * in neither set, where no client gets them and where a restart finds them, and the agent dials those.
 */
export class ApiServerFallback {
  readonly #address: string;
  readonly #frontend: string;
  readonly #maps: ServiceMaps;
  /** The last backends, for when the Service is deleted and its map entries with it. */
  #known: Backend[] = [];

  constructor(server: { addr: string; port: number }, maps: ServiceMaps) {
    this.#address = server.addr;
    this.#frontend = frontendId({ ...server, protocol: "tcp", match: "address" });
    this.#maps = maps;
  }

  keep(plan: Plan): Plan {
    const isServer = (frontend: Frontend): boolean =>
      frontend.addr === this.#address && frontendId(frontend) === this.#frontend;
    const ours = plan.ports.find(({ frontends }) => frontends.some(isServer));
    if (!ours) return plan;
    if (ours.backends.size > 0) {
      this.#known = [...ours.backends.values()];
      return plan;
    }
    const stored = this.#maps.backendsBehind(this.#frontend);
    if (stored.length > 0) this.#known = stored;
    const backends = new Map(
      this.#known.map((b) => [
        backendId(b),
        { ...b, state: "down" as const, inClusterSet: false, inLocalSet: false },
      ]),
    );
    return { ...plan, ports: plan.ports.map((port) => (port === ours ? { ...port, backends } : port)) };
  }

  /** What to try in place of the server's own address, while the maps do not serve that. */
  fallbackAddresses(): (Backend | undefined)[] {
    const stored = this.#maps.backendsBehind(this.#frontend);
    if (stored.some((backend) => backend.inClusterSet)) return [];
    // With no frontend, the address may also work by itself: a load balancer's does.
    return stored.length > 0 ? stored : [...this.#known, undefined];
  }
}
