import type { ServiceMaps } from "../datapath/service-maps.ts";
import { type Backend, backendId, frontendId, type Plan } from "../plan/plan.ts";

/**
 * The agent may reach the API server through a frontend: in a pod, the `kubernetes` Service's. If that
 * lost its endpoints, the agent could never hear of new ones. So its last backends stay in the maps,
 * in neither set, where no client gets them and where a restart finds them, and the agent dials those.
 */
export class Lifeline {
  readonly #frontend: string;
  readonly #maps: () => ServiceMaps;
  #turn = 0;

  constructor(server: { addr: string; port: number }, maps: () => ServiceMaps) {
    this.#frontend = frontendId({ ...server, protocol: "tcp", match: "address" });
    this.#maps = maps;
  }

  keep(plan: Plan): Plan {
    const emptied = plan.ports.find(
      ({ backends, frontends }) =>
        backends.size === 0 && frontends.some((f) => frontendId(f) === this.#frontend),
    );
    if (!emptied) return plan;
    const last = this.#maps().backendsBehind(this.#frontend);
    const backends = new Map(
      last.map((b) => [backendId(b), { ...b, inClusterSet: false, inLocalSet: false }]),
    );
    return { ...plan, ports: plan.ports.map((port) => (port === emptied ? { ...port, backends } : port)) };
  }

  /** Where to dial in place of the server's own address, while the maps would refuse that. */
  detour(): Backend | undefined {
    const backends = this.#maps().backendsBehind(this.#frontend);
    return backends.some((backend) => backend.inClusterSet)
      ? undefined
      : backends[this.#turn++ % backends.length];
  }
}
