import { type PortFollower, ServiceMaps } from "../../datapath/maps/service-maps.ts";
import { ServiceRangeMaps } from "../../datapath/maps/service-range.ts";
import type { Kind } from "../../model/records.ts";
import type { Change } from "../../model/store.ts";
import type { Annotation } from "../../plan/annotations.ts";
import type { NodePlan } from "../../plan/node.ts";
import { type Owner, portId } from "../../plan/plan.ts";
import { runInSlices } from "../../time-slices.ts";
import type { Context } from "../context.ts";
import type { Controller, Result } from "../controller.ts";
import {
  affectedBy,
  allOwners,
  type KernelView,
  planOwner,
  type Refinement,
  withPortRanges,
} from "../planner.ts";
import type { TableSync } from "../table/table.ts";
import { Rounds } from "./rounds.ts";
import { ServiceRangeSync } from "./service-range.ts";

/** What features add. */
export interface ServiceSeams {
  readonly annotations: readonly Annotation[];
  readonly refinements: readonly Refinement[];
  readonly followPort: PortFollower;
  isHeld(): boolean;
}

const HELD_MS = 10;
/** An idle node syncs too: its lease and the alert on stale nodes go by the last sync. */
const IDLE_MS = 5000;

/** Keeps Services and hostPorts in the maps and the table. Each run is one round of updates. */
export class ServicesController implements Controller {
  readonly name: string = "services";
  readonly #context: Context;
  readonly #seams: ServiceSeams;
  readonly #maps: ServiceMaps;
  readonly #rounds: Rounds;
  readonly #rangeMaps: ServiceRangeMaps;
  readonly #range: ServiceRangeSync;
  #node: NodePlan | undefined;
  #hasView = false;
  /** Services wait for this, since the Node's record says which addresses serve them and who is a pod. */
  #nodeIsKnown = false;

  constructor(context: Context, table: TableSync, seams: ServiceSeams) {
    const { datapath, store, options, events } = context;
    const kernel: KernelView = {
      holds: (address) => this.#node?.addresses.has(address) ?? false,
      hasPortRanges: (address) => this.#maps.hasPortRanges(address),
      backendsOf: (port) => this.#maps.backendsOf(portId(port)),
    };
    const inputs = { store, options, kernel, annotations: seams.annotations, refinements: seams.refinements };
    this.#context = context;
    this.#seams = seams;
    this.#maps = new ServiceMaps(datapath.loaded.tables, table.services, seams.followPort);
    this.#rounds = new Rounds(this.#maps, (owner) => planOwner(owner, inputs), events);
    this.#rangeMaps = new ServiceRangeMaps(datapath.loaded.tables, table.range);
    this.#range = new ServiceRangeSync(this.#rangeMaps, context);
    events.on("change", (change) => this.#onChange(change));
    events.on("replan", (owner) => {
      if (!this.#hasView) return;
      this.#rounds.mark([owner]);
      context.enqueue(this);
    });
    events.on("nodeSynced", (plan, withView) => this.#onNodeSynced(plan, withView));
    store.onListed((kind) => this.#onListed(kind));
  }

  get pending(): number {
    return this.#rounds.queued + this.#rounds.failures + Number(this.#range.pending || !this.#nodeIsKnown);
  }

  /** Until now, a Service whose slices have not been listed would look as if it had no backends. */
  viewArrived(): void {
    this.#hasView = true;
    this.#rounds.markBacklog(allOwners(this.#context.store));
  }

  viewComplete(kind: Owner["kind"]): void {
    this.#rounds.prune(kind);
    if (kind === "Service") this.#range.servicesComplete();
    this.#context.enqueue(this);
  }

  async adopt(): Promise<void> {
    await runInSlices(this.#rounds.adopt());
    await runInSlices(this.#range.adopt());
  }

  async reconcile(isRetry: boolean): Promise<Result> {
    const [rounds, { events, health }] = [this.#rounds, this.#context];
    if (!this.#nodeIsKnown) return {};
    if (this.#seams.isHeld()) return { againInMs: HELD_MS };
    if (isRetry) rounds.retry();
    if (isRetry || rounds.queued > 0 || !health.programmed) {
      const [started, full] = [performance.now(), !health.programmed];
      events.emit("roundStart");
      await runInSlices(rounds.round());
      events.emit("roundEnd", { seconds: (performance.now() - started) / 1000, full });
    }
    await runInSlices(this.#range.sync());
    events.emit("idle");
    return {
      synced: rounds.failures > 0 ? "partly" : "fully",
      failed: rounds.failures > 0 || this.#range.failed,
      waitingSince: rounds.waitingSince,
      againInMs: rounds.queued > 0 ? 0 : IDLE_MS,
    };
  }

  async audit(): Promise<number> {
    try {
      return (await runInSlices(this.#maps.audit())) + (await runInSlices(this.#rangeMaps.audit()));
    } finally {
      this.#range.recheck();
    }
  }

  #onChange(change: Change): void {
    const { store, health, enqueue } = this.#context;
    if (change.kind === "NodeSummary") return;
    // The first view marks everything.
    const owners = this.#hasView ? affectedBy(change, store) : [];
    if (owners === "all") this.#rounds.markBacklog(allOwners(store));
    else this.#rounds.mark(owners);
    if (change.kind === "Node" || change.kind === "ServiceCIDR") this.#range.recheck();
    health.queued();
    if (this.#hasView) enqueue(this);
  }

  #onListed(kind: Kind): void {
    if (!this.#hasView) return;
    if (kind === "ServiceCIDR") this.#range.recheck();
    if (kind === "NodeAddresses") this.#rounds.mark(withPortRanges(this.#context.store));
    this.#context.enqueue(this);
  }

  #onNodeSynced(plan: NodePlan | undefined, withView: boolean): void {
    const wasWaiting = !this.#nodeIsKnown;
    [this.#node, this.#nodeIsKnown] = [plan, withView];
    if (this.#range.setSubnets(plan?.subnets ?? []) || wasWaiting) this.#context.enqueue(this);
  }
}
