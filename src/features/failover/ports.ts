import type { Endpoint, Target } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Table } from "../../datapath/maps/table.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { type Algorithm, algorithmOf, backendId } from "../../plan/plan.ts";
import { each, filter } from "../../time-slices.ts";

export function targetOf({ name }: Pick<StoredPort, "name">, { addr, port }: Endpoint): Target {
  return { addr, port, protocol: name?.protocol ?? "any" };
}

export function targetId(target: Target): string {
  return `${backendId(target)}/${target.protocol}`;
}

/** The ports whose connections the programs keep track of, by service id. `tracking_for` in BPF has the same rules. */
export class TrackedPorts {
  readonly withFailover: Map<number, StoredPort> = new Map();
  readonly withLoads: Map<number, StoredPort> = new Map();
  readonly #tables: Tables;
  readonly #defaults: { readonly algorithm: Algorithm; readonly failover: boolean };

  constructor(tables: Tables, defaults: { algorithm: Algorithm; failover: boolean }) {
    this.#tables = tables;
    this.#defaults = defaults;
  }

  /** Returns whether the port is tracked. */
  follow(port: StoredPort): boolean {
    const { id, entry } = port;
    const algorithm = algorithmOf(entry, this.#defaults.algorithm);
    const failover = entry?.failover === "default" ? this.#defaults.failover : entry?.failover === "true";
    const hasChoice = entry !== undefined && Math.max(entry.clusterCount, entry.localCount) > 1;
    if (failover && hasChoice) this.withFailover.set(id, port);
    else this.withFailover.delete(id);
    if (algorithm === "least-connections") this.withLoads.set(id, port);
    else this.withLoads.delete(id);
    return this.withFailover.has(id) || this.withLoads.has(id);
  }

  /** Removes what the programs have recorded of backends that are gone. A count waits for its last connection. */
  *prune(): Generator<void> {
    yield* prune(this.#tables.attempts, this.withFailover, () => true);
    yield* prune(this.#tables.loads, this.withLoads, (load) => load === 0n);
  }
}

function* prune<V>(
  table: Table<Target, V>,
  ports: ReadonlyMap<number, StoredPort>,
  mayGo: (value: V) => boolean,
): Generator<void> {
  const candidates = yield* filter(table.entries(), ([, value]) => mayGo(value));
  if (candidates.length === 0) return;
  const current = new Set<string>();
  for (const port of ports.values())
    yield* each(port.backends.values(), (backend) => current.add(targetId(targetOf(port, backend))));
  for (const [target] of candidates) {
    const value = current.has(targetId(target)) ? undefined : table.get(target);
    if (value !== undefined && mayGo(value)) table.delete(target);
    yield;
  }
}
