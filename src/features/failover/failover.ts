import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { logError } from "../../agent/queue.ts";
import { MILLISECOND, now } from "../../clock.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { WriteError } from "../../datapath/maps/table.ts";
import { setSwitch, type Tables } from "../../datapath/maps/tables.ts";
import { targetId } from "../../datapath/maps/target.ts";
import { backendId, type Plan } from "../../plan/plan.ts";
import { each, runInSlices } from "../../time-slices.ts";
import { type BackendCheckParts, checkBackend } from "./backend-check.ts";
import { CheckPool } from "./check-pool.ts";
import { backendKeyId, type PortEjection, writeEjections } from "./ejections.ts";
import { Listener } from "./listener.ts";
import { NodeCheck } from "./node-check.ts";
import { Outliers } from "./outliers.ts";
import { PacketPath } from "./packet-path.ts";
import type { Cause } from "./plan.ts";
import { PortFailures } from "./port-failures.ts";
import { FailoverPorts } from "./ports.ts";
import { Prober } from "./prober.ts";
import type { EjectionReporter } from "./reports.ts";
import { type Suspect, Suspects } from "./suspects.ts";
import { withFailures } from "./zones.ts";

const POLL_MS = 100;
/** A later deadline is in no hurry, and many are written together. */
const RENEW_WITHIN = 1000n * MILLISECOND;

/** Probes the suspects, keeps those that fail in fl_ejected, and probes them again until they answer. */
export class Failover implements FeatureController {
  readonly name: string = "failover";
  readonly errorMeans: string = "A check of failover's failed";
  readonly prober: Prober = new Prober();
  readonly #context: FeatureContext;
  readonly #tables: Tables;
  readonly #ports: FailoverPorts;
  readonly #packetPath: PacketPath;
  readonly #report: EjectionReporter;
  readonly #checks: BackendCheckParts;
  readonly #suspects: Suspects;
  /** By `backendKeyId`, and by name. */
  readonly #backends = new Outliers();
  readonly #nodes = new Outliers();
  /** Apart, so that many dead backends do not hold up the check of a new one. */
  readonly #firstChecks: CheckPool;
  readonly #rechecks: CheckPool;
  #writeAt: bigint | undefined;
  readonly #failures: PortFailures;
  /** Whether the programs watch the backends. Undefined has that written again. */
  #on: boolean | undefined;

  constructor(context: FeatureContext, report: EjectionReporter) {
    const { datapath, table, native, store, options } = context;
    const { tables } = datapath.loaded;
    const ports = new FailoverPorts(options.failover);
    const shared = { tables, prober: this.prober, listener: new Listener(tables) };
    this.#context = context;
    this.#tables = tables;
    this.#ports = ports;
    this.#report = report;
    this.#failures = new PortFailures(context.events);
    this.#packetPath = new PacketPath(table, tables, native);
    this.#checks = {
      ...shared,
      nodes: new NodeCheck({ ...shared, store, ports, nodeName: options.nodeName, deadNodes: this.#nodes }),
    };
    this.#suspects = new Suspects(tables, ports);
    this.#firstChecks = new CheckPool((error) => this.#failed(error));
    this.#rechecks = new CheckPool((error) => this.#failed(error));
    datapath.version.cover(tables.ejected);
    store.want("NodeSummary", options.failover);
  }

  get pending(): boolean {
    return this.#on !== this.#ports.byId.size > 0;
  }

  async adopt(): Promise<void> {
    this.#checks.listener.reset();
    for (const [key, { cause, since, until, lasting = false }] of this.#tables.ejected.entries()) {
      const backend = this.#ports.byId.get(key.service)?.backends.get(backendId(key.endpoint));
      const finding = { cause, since, until, lasting };
      if (backend && cause === "dead_node") this.#nodes.adopt(backend.node, finding);
      else if (backend) this.#backends.adopt(backendKeyId(key), finding);
    }
    this.#rewrite();
    await this.reconcile();
  }

  followPort(port: StoredPort): void {
    const matters = this.#ports.follow(port);
    this.#context.store.want("NodeSummary", this.#ports.asking.size > 0 || this.#context.options.failover);
    if (!matters) return;
    const hasDeadNode = (): boolean => [...port.backends.values()].some(({ node }) => this.#nodes.get(node));
    const mayHaveFailures = port.name
      ? this.#failures.of(port.name)
      : this.#backends.size + this.#nodes.size > 0;
    if (mayHaveFailures || (this.#nodes.size > 0 && hasDeadNode())) this.#rewrite();
    else if (this.pending) this.#context.enqueue(this);
  }

  refinePlan(plan: Plan): Plan {
    if (!this.#ports.asks(plan.ports[0]?.settings)) return plan;
    return { ...plan, ports: plan.ports.map((port) => withFailures(port, this.#failures.of(port.name))) };
  }

  async reconcile(): Promise<Result> {
    const time = now();
    for (const outliers of [this.#backends, this.#nodes]) if (outliers.expire(time)) this.#writeAt = time;
    try {
      if (this.#writeAt !== undefined && this.#writeAt <= time) await runInSlices(this.#write());
      if (this.#on) await this.#packetPath.pollAttempts(this.#ports);
      if (this.#on) await runInSlices(this.#suspects.poll(time, (suspect) => this.#take(suspect)));
      if (this.pending) this.#switch(this.#ports.byId.size > 0);
    } catch (error) {
      this.#failed(error);
      this.#writeAt = time + RENEW_WITHIN;
    }
    this.#startRechecks(this.#nodes, time, (name) => this.#recheckNode(name));
    this.#startRechecks(this.#backends, time, (id) => this.#recheckBackend(id));
    return this.#on || this.#writeAt !== undefined ? { againInMs: POLL_MS } : {};
  }

  /** Also removes what the programs have recorded of backends that are gone. */
  async audit(): Promise<number> {
    const { attempts } = this.#tables;
    this.#on = undefined;
    this.#rewrite();
    const { services } = await runInSlices(this.#ports.buildIndex());
    await runInSlices(
      each(attempts.entries(), ([target]) => services.has(targetId(target)) || attempts.delete(target)),
    );
    return 0;
  }

  /** Waits for the checks that are running, since they use the maps. */
  async stop(): Promise<void> {
    this.prober.stop();
    await Promise.all([this.#firstChecks.ended(), this.#rechecks.ended()]);
  }

  /** A hook that cannot be attached is tried again by the agent's audit. */
  #switch(on: boolean): void {
    const { datapath } = this.#context;
    setSwitch(this.#tables.failover_on, on);
    this.#packetPath.enable(on);
    this.#on = on;
    datapath.followSockets("failover", on);
  }

  /** Has fl_ejected compared with what it should hold, at once or by a time. */
  #rewrite(by: bigint = now()): void {
    if (this.#writeAt === undefined || by < this.#writeAt) this.#writeAt = by;
    this.#context.enqueue(this);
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
      else if (outliers.postpone(key, time)) this.#rewrite(time + RENEW_WITHIN);
    }
  }

  /** With no verdict, the ejection is left to lapse. */
  async #recheckBackend(id: string): Promise<void> {
    const [service, endpoint = ""] = id.split(" ");
    const port = this.#ports.byId.get(Number(service));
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
    if ((await this.#ports.backendsOn(name)).length === 0) return this.#nodes.release(name);
    const verdict = await this.#checks.nodes.check(name);
    if (verdict === "dead") this.#record(this.#nodes, name, "dead_node");
    if (verdict === "alive") this.#release(this.#nodes, name, { node: name });
  }

  /** Several suspects may share one check of their node, and only a later one shows that the fault lasts. */
  #confirm({ id, backend }: Suspect, cause: Cause): void {
    if (cause !== "dead_node") this.#record(this.#backends, id, cause);
    else if (!this.#nodes.get(backend.node)) this.#record(this.#nodes, backend.node, cause);
  }

  #record(outliers: Outliers, key: string, cause: Cause): void {
    const onlyRenews = outliers.get(key)?.lasting;
    outliers.confirm(key, cause, now());
    this.#rewrite(onlyRenews ? now() + RENEW_WITHIN : now());
  }

  #release(outliers: Outliers, key: string, what: object): void {
    if (outliers.isHeld(key, now())) return;
    outliers.release(key);
    this.#context.log.info(what, "It no longer fails its probes, and gets traffic again.");
    this.#rewrite();
  }

  *#write(): Generator<void> {
    const ports = this.#ports.byId;
    const added: PortEjection[] = [];
    this.#writeAt = undefined;
    const ejections = yield* this.#failures.update(
      this.#backends.size + this.#nodes.size > 0 ? ports.values() : [],
      (service, id, { node }) => this.#backends.get(`${service} ${id}`) ?? this.#nodes.get(node),
    );
    // The slots come first, so that whoever reads fl_ejected knows them to have followed.
    this.#packetPath.avoid(ejections);
    yield* writeEjections(this.#tables, ejections, (ejection) => {
      const name = ports.get(ejection.service)?.name;
      if (name) this.#report(name, ejection);
      if (name?.protocol === "tcp") added.push(ejection);
    });
    if (added.length > 0) yield* this.#packetPath.releaseHandshakes(added);
  }

  #failed(error: unknown): void {
    if (error instanceof WriteError) this.#context.events.emit("failed", undefined, error);
    else logError(this.#context.log, this.errorMeans, error);
  }
}
