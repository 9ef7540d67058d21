import type { Logger } from "pino";
import { MILLISECOND, now } from "../../clock.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { messageOf } from "../../fault.ts";
import type { Store } from "../../model/store.ts";
import { type Backend, backendId } from "../../plan/plan.ts";
import type { SyncEvents } from "../../sync/events.ts";
import { each } from "../../time-slices.ts";
import { type BackendCheckParts, checkBackend } from "./backend-check.ts";
import { BackendsByNode } from "./backends-by-node.ts";
import { CheckPool } from "./check-pool.ts";
import { backendKeyId, type PortEjection, writeEjections } from "./ejections.ts";
import { Listener } from "./listener.ts";
import { NodeCheck } from "./node-check.ts";
import { Outliers } from "./outliers.ts";
import { type Cause, type Finding, planEjections } from "./plan.ts";
import type { TrackedPorts } from "./ports.ts";
import { Prober } from "./prober.ts";
import { type Suspect, Suspects } from "./suspects.ts";

const POLL_MS = 100;
/** A later deadline is in no hurry, and many are written together. */
const RENEW_WITHIN = 1000n * MILLISECOND;

export interface FailoverParts {
  readonly tables: Tables;
  readonly ports: TrackedPorts;
  readonly store: Store;
  readonly nodeName: string;
  readonly events: SyncEvents;
  readonly log: Logger;
  /** Has `step` called soon. */
  wake(): void;
}

/** Probes the suspects, keeps those that fail in fl_ejected, and probes them again until they answer. */
export class Failover {
  readonly prober: Prober = new Prober();
  readonly #parts: FailoverParts;
  readonly #checks: BackendCheckParts;
  readonly #suspects: Suspects;
  readonly #byNode: BackendsByNode;
  /** By `backendKeyId`, and by name. */
  readonly #backends = new Outliers();
  readonly #nodes = new Outliers();
  /** Apart, so that many dead backends do not hold up the check of a new one. */
  readonly #firstChecks: CheckPool;
  readonly #rechecks: CheckPool;
  #writeAt: bigint | undefined;
  /** The ids of the ports that have a backend out. */
  #ejecting = new Set<number>();

  constructor(parts: FailoverParts) {
    const { tables, ports } = parts;
    const shared = { prober: this.prober, listener: new Listener(tables) };
    this.#parts = parts;
    this.#byNode = new BackendsByNode(ports);
    this.#checks = {
      ...shared,
      tables,
      nodes: new NodeCheck({ ...parts, ...shared, backends: this.#byNode, deadNodes: this.#nodes }),
    };
    this.#suspects = new Suspects(tables, ports);
    this.#firstChecks = new CheckPool((error) => this.#failed(error));
    this.#rechecks = new CheckPool((error) => this.#failed(error));
  }

  /** Goes on with an earlier run's ejections, once its ports are followed. */
  *adopt(): Generator<void> {
    const { tables, ports } = this.#parts;
    this.#checks.listener.reset();
    yield* each(tables.ejected.entries(), ([key, { cause, since, until }]) => {
      const backend = ports.withFailover.get(key.service)?.backends.get(backendId(key.endpoint));
      if (backend && cause === "dead_node") this.#nodes.adopt(backend.node, { cause, since, until });
      else if (backend) this.#backends.adopt(backendKeyId(key), { cause, since, until });
    });
    this.rewrite();
  }

  portChanged({ id, backends }: StoredPort): void {
    const hasFailover = this.#parts.ports.withFailover.has(id);
    const hasDeadNode = (): boolean => [...backends.values()].some(({ node }) => this.#nodes.get(node));
    this.#byNode.portChanged();
    if (this.#ejecting.has(id) || (hasFailover && this.#nodes.size > 0 && hasDeadNode())) this.rewrite();
    else if (hasFailover) this.#parts.wake();
  }

  /** Has fl_ejected compared with what it should hold, at once or by a time. */
  rewrite(by: bigint = now()): void {
    if (this.#writeAt === undefined || by < this.#writeAt) this.#writeAt = by;
    this.#parts.wake();
  }

  /** Returns how long its loop may sleep. */
  *step(): Generator<void, number> {
    const time = now();
    for (const outliers of [this.#backends, this.#nodes]) if (outliers.expire(time)) this.#writeAt = time;
    try {
      if (this.#writeAt !== undefined && this.#writeAt <= time) yield* this.#write();
      if (this.#parts.ports.withFailover.size > 0)
        yield* this.#suspects.poll(time, (suspect) => this.#take(suspect));
    } catch (error) {
      this.#failed(error);
      this.#writeAt = time + RENEW_WITHIN;
    }
    this.#startRechecks(this.#nodes, time, (name) => this.#recheckNode(name));
    this.#startRechecks(this.#backends, time, (id) => this.#recheckBackend(id));
    return this.#parts.ports.withFailover.size > 0 || this.#writeAt !== undefined ? POLL_MS : Infinity;
  }

  /** Waits for the checks that are running, since they use the maps. */
  async stop(): Promise<void> {
    this.prober.stop();
    await Promise.all([this.#firstChecks.ended(), this.#rechecks.ended()]);
  }

  #take(suspect: Suspect): boolean {
    if (this.#backends.get(suspect.id) || this.#nodes.get(suspect.backend.node)) return true;
    return this.#firstChecks.start(suspect.id, async () => {
      const verdict = await checkBackend(suspect, false, this.#checks);
      if (verdict === "stays") this.#suspects.excuse(suspect, now());
      else if (verdict !== "unknown") this.#confirm(suspect, verdict);
    });
  }

  #startRechecks(outliers: Outliers, time: bigint, recheck: (key: string) => Promise<void>): void {
    for (const key of outliers.due(time)) {
      if (!this.#rechecks.isFull) this.#rechecks.start(key, () => recheck(key));
      else if (outliers.postpone(key, time)) this.rewrite(time + RENEW_WITHIN);
    }
  }

  /** With no verdict, the ejection is left to lapse. */
  async #recheckBackend(id: string): Promise<void> {
    const [service, endpoint = ""] = id.split(" ");
    const port = this.#parts.ports.withFailover.get(Number(service));
    const backend = port?.backends.get(endpoint);
    if (!port || !backend) return this.#backends.release(id);
    const suspect = { id, port, backend, hadError: true };
    const verdict = await checkBackend(suspect, true, this.#checks);
    if (verdict === "dead_node") this.#backends.release(id);
    if (verdict === "stays") {
      this.#suspects.clear(suspect);
      this.#release(this.#backends, id, {
        service: `${port.name?.namespace}/${port.name?.name}`,
        backend: endpoint,
      });
    } else if (verdict !== "unknown") {
      this.#confirm(suspect, verdict);
    }
  }

  async #recheckNode(name: string): Promise<void> {
    // Once Kubernetes has taken its backends out too, nothing is left to probe it for.
    if ((await this.#byNode.on(name)).length === 0) return this.#nodes.release(name);
    const verdict = await this.#checks.nodes.check(name);
    if (verdict === "dead") this.#record(this.#nodes, name, "dead_node");
    if (verdict === "alive") this.#release(this.#nodes, name, { node: name });
  }

  #confirm({ id, backend }: Suspect, cause: Cause): void {
    if (cause === "dead_node") this.#record(this.#nodes, backend.node, cause);
    else this.#record(this.#backends, id, cause);
  }

  #record(outliers: Outliers, key: string, cause: Cause): void {
    const isNew = !outliers.get(key);
    outliers.confirm(key, cause, now());
    this.rewrite(isNew ? now() : now() + RENEW_WITHIN);
  }

  #release(outliers: Outliers, key: string, what: object): void {
    outliers.release(key);
    this.#parts.log.info(what, "It no longer fails its probes, and gets traffic again.");
    this.rewrite();
  }

  *#write(): Generator<void> {
    const { tables, ports, events } = this.#parts;
    const ejections: PortEjection[] = [];
    this.#writeAt = undefined;
    for (const port of this.#backends.size + this.#nodes.size > 0 ? ports.withFailover.values() : [])
      ejections.push(...(yield* this.#plan(port)));
    this.#ejecting = new Set(ejections.map(({ service }) => service));
    yield* writeEjections(tables, ejections, (ejection) => {
      const name = ports.withFailover.get(ejection.service)?.name;
      if (name) events.emit("ejected", name, ejection);
    });
  }

  *#plan({ id: service, backends, entry }: StoredPort): Generator<void, PortEjection[]> {
    const failing: [Backend, Finding][] = [];
    yield* each(backends, ([endpoint, backend]) => {
      const finding = this.#backends.get(`${service} ${endpoint}`) ?? this.#nodes.get(backend.node);
      if (finding) failing.push([backend, finding]);
    });
    yield;
    const sizes = { cluster: entry?.clusterCount ?? 0, local: entry?.localCount ?? 0 };
    return planEjections(failing, sizes).map((ejection) => ({ ...ejection, service }));
  }

  #failed(error: unknown): void {
    if (error instanceof WriteError) this.#parts.events.emit("failed", undefined, error);
    else this.#parts.log.error(`A check of failover's failed: ${messageOf(error)}. It will be tried again.`);
  }
}
