import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { nodeOf, type ServiceInputs } from "../../agent/planner.ts";
import { dnatEntries } from "../../datapath/conntrack/entries.ts";
import { servicesAt, servingBackend } from "../../datapath/conntrack/owners.ts";
import { rangesIn } from "../../datapath/maps/port-blocks.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { objectKey } from "../../model/records.ts";
import type { CtEntry } from "../../native-conntrack.ts";
import { type Plan, portId } from "../../plan/plan.ts";
import { each, runInSlices } from "../../time-slices.ts";
import { DrainedPort, type FrontendPorts } from "./port.ts";
import { addressesForResets, mayHang, resetAtNextSegment } from "./reset.ts";

/** Reads conntrack whenever a backend's timeout has run out or a Service has gone, and once at the start. */
export class Drain implements FeatureController {
  readonly name: string = "drain";
  readonly errorMeans: string = "Connections to a backend that has gone may hang";
  readonly maxLoad: number = 0.25;
  readonly #context: FeatureContext;
  readonly #tables: Tables;
  /** By service id, each with its Service's key. */
  readonly #ports = new Map<number, { port: DrainedPort; service: string }>();
  /** By `portId`, from a plan until its port is written. */
  readonly #planned = new Map<string, { frontends: readonly FrontendPorts[]; isNew: boolean }>();
  /** Whether a port may have connections to backends that left before it was followed here. */
  #mayHaveMissed = false;
  #hasRound = false;

  constructor(context: FeatureContext) {
    this.#context = context;
    this.#tables = context.datapath.loaded.tables;
    context.events.once("idle", () => {
      this.#hasRound = true;
      context.enqueue(this);
    });
  }

  /** A Service may have been deleted while no agent ran. */
  async adopt(): Promise<void> {
    if (this.#ports.size === 0) return;
    const add = (service: number, frontend: FrontendPorts): void => {
      const port = this.#ports.get(service)?.port;
      if (port) port.frontends = [...port.frontends, frontend];
    };
    await runInSlices(each(this.#tables.frontends.entries(), ([key, { service }]) => add(service, key)));
    for (const ranges of rangesIn(this.#tables.port_ranges.entries())) add(ranges.service, ranges);
  }

  refinePlan(plan: Plan, { kernel }: ServiceInputs): Plan {
    for (const { name, frontends, drainMs } of plan.ports)
      if (drainMs) this.#planned.set(portId(name), { frontends, isNew: !kernel?.backendsOf(name) });
    return plan;
  }

  followPort(stored: StoredPort): void {
    const { id, name, entry } = stored;
    const planned = name && entry?.drainMs ? this.#planned.get(portId(name)) : undefined;
    if (name && entry?.drainMs && !this.#ports.has(id)) {
      this.#ports.set(id, { port: new DrainedPort(), service: objectKey(name.namespace, name.name) });
      this.#mayHaveMissed ||= !planned?.isNew;
    }
    const { port, service = "" } = this.#ports.get(id) ?? {};
    if (!port) return;
    // The connections of a Service that another proxy has taken go on.
    if (entry?.drainMs === 0 || this.#context.store.all("Service").get(service)?.otherProxy) {
      this.#ports.delete(id);
      return;
    }
    port.frontends = planned?.frontends ?? port.frontends;
    if (name) this.#planned.delete(portId(name));
    port.follow(stored, performance.now());
    this.#context.enqueue(this);
  }

  async reconcile(): Promise<Result> {
    if (!this.#hasRound) return {};
    // A port of a Service that stays has its timeout. If it was renamed, its slices follow in a moment.
    for (const [id, { port, service }] of this.#ports) {
      if (port.isGone && port.dueAt === Infinity) this.#ports.delete(id);
      if (port.isGone && !this.#context.store.all("Service").has(service)) port.timeoutMs = 0;
    }
    if (this.#mayHaveMissed || this.#dueAt <= performance.now()) await runInSlices(this.#sweep());
    return { againInMs: Math.max(0, this.#dueAt - performance.now()) };
  }

  get #dueAt(): number {
    return [...this.#ports.values()].reduce((first, { port }) => Math.min(first, port.dueAt), Infinity);
  }

  *#sweep(): Generator<void> {
    const [time, ports] = [performance.now(), Array.from(this.#ports.values(), ({ port }) => port)];
    const gone = ports.filter(({ isGone }) => isGone);
    const byFrontend = new Map<string, number[]>();
    const isDue = ({ original, reply }: CtEntry): boolean => {
      const frontend = `${original.dst} ${original.dport}`;
      const services = byFrontend.get(frontend) ?? servicesAt(this.#tables, original);
      byFrontend.set(frontend, services);
      const port = services.map((id) => this.#ports.get(id)?.port).find((each) => each !== undefined);
      const wasOurs = gone.some((each) => each.hadOverdue(this.#tables, original, reply, time));
      if (!port && !wasOurs) return false;
      // Its frontend may lead to the same backend by another port, as after a port was renamed.
      if (servingBackend(this.#tables, services, { addr: reply.src, port: reply.sport })) return false;
      return wasOurs || port?.isOverdue(reply, time) === true;
    };
    this.#mayHaveMissed = false;
    const { store, options, native } = this.#context;
    const addresses = addressesForResets(this.#tables, nodeOf(store, options)?.addresses ?? []);
    const conntrack = native.openConntrack();
    try {
      for (const entry of dnatEntries(conntrack, { protocol: "tcp" })) {
        if (mayHang(entry) && isDue(entry)) resetAtNextSegment(conntrack, entry, addresses);
        yield;
      }
    } finally {
      conntrack.close();
    }
    // A port that has gone meanwhile is left to the next sweep.
    for (const port of ports) if (port.isGone === gone.includes(port)) port.forgetOverdue(time);
  }
}
