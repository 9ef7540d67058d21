import type { Target } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { targetId, targetOf } from "../../datapath/maps/target.ts";
import type { ServiceSettings } from "../../plan/plan.ts";
import { each, runInSlices } from "../../time-slices.ts";

const FRESH_MS = 1000;

/** Of the backends that are not down. */
export interface BackendIndex {
  readonly byNode: ReadonlyMap<string, readonly Target[]>;
  /** By `targetId`, a port that has the backend. */
  readonly services: ReadonlyMap<string, number>;
}

/** The ports that have failover. `has_failover` in BPF has the same rules. */
export class FailoverPorts {
  readonly byId: Map<number, StoredPort> = new Map();
  /** Also those with no choice of backends yet. */
  readonly asking: Set<number> = new Set();
  readonly #byDefault: boolean;
  #index: Promise<BackendIndex> | undefined;
  #builtAt = 0;
  #changed = false;

  constructor(byDefault: boolean) {
    this.#byDefault = byDefault;
  }

  asks(settings: ServiceSettings | undefined): boolean {
    return settings?.failover === "default" ? this.#byDefault : settings?.failover === "true";
  }

  /** Returns whether the port has failover, or had it until now. */
  follow(port: StoredPort): boolean {
    const { id, entry } = port;
    const asks = this.asks(entry);
    const hasFailover =
      entry !== undefined && asks && Math.max(entry.clusterCount + entry.standby, entry.localCount) > 1;
    this.asking[entry && asks ? "add" : "delete"](id);
    if (!hasFailover && !this.byId.delete(id)) return false;
    if (hasFailover) this.byId.set(id, port);
    this.#changed = true;
    return true;
  }

  /** This takes a walk of all backends, so it may be a second old. */
  index(): Promise<BackendIndex> {
    if (!this.#index || (this.#changed && performance.now() - this.#builtAt > FRESH_MS)) {
      [this.#changed, this.#builtAt] = [false, performance.now()];
      this.#index = runInSlices(this.buildIndex());
    }
    return this.#index;
  }

  async backendsOn(node: string): Promise<readonly Target[]> {
    return (await this.index()).byNode.get(node) ?? [];
  }

  *buildIndex(): Generator<void, BackendIndex> {
    const [byNode, services] = [new Map<string, Target[]>(), new Map<string, number>()];
    for (const port of this.byId.values()) {
      yield* each(port.backends.values(), (backend) => {
        if (backend.state === "down") return;
        const target = targetOf(port, backend);
        if (!byNode.get(backend.node)?.push(target)) byNode.set(backend.node, [target]);
        services.set(targetId(target), port.id);
      });
      yield;
    }
    return { byNode, services };
  }
}
