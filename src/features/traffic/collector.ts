import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { now } from "../../clock.ts";
import type { GrowingMap } from "../../datapath/maps/growing.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { setSwitch, type Tables } from "../../datapath/maps/tables.ts";
import { runInSlices } from "../../time-slices.ts";
import { followOpenFlows } from "./open-flows.ts";
import { RULES } from "./rules.ts";
import { GROWING_MAPS, sweep } from "./sweep.ts";
import { TableCounts } from "./table-counts.ts";

/** How soon a command's request is seen. While one lasts, each run sweeps. */
const POLL_MS = 500;
/** For metrics alone. */
const SWEEP_MS = 5000;

/** Counts traffic with --service-metrics, and while `top` or `monitor` asks for it. Otherwise nothing of it is attached. */
export class Collector implements FeatureController {
  readonly name: string = "traffic";
  readonly errorMeans: string = "Traffic may not be counted";
  readonly maxLoad: number = 0.1;
  readonly #context: FeatureContext;
  readonly #tables: Tables;
  readonly #ports = new Set<StoredPort>();
  /** Set while this process counts. */
  #tableCounts: TableCounts | undefined;
  #sweptAt = 0;

  constructor(context: FeatureContext) {
    this.#context = context;
    this.#tables = context.datapath.loaded.tables;
  }

  followPort(port: StoredPort): void {
    this.#ports[port.name ? "add" : "delete"](port);
  }

  async adopt(): Promise<void> {
    // The first run tries again, and reports.
    if (this.#context.options.serviceMetrics || this.#tables.traffic_on.get(0))
      await this.#start().catch(() => {});
  }

  async reconcile(): Promise<Result> {
    const isAsked = (this.#tables.traffic_till.get(0) ?? 0n) > now();
    if (isAsked || this.#context.options.serviceMetrics) {
      if (!this.#tableCounts) await this.#start();
      if (isAsked || performance.now() - this.#sweptAt >= SWEEP_MS) await this.#sweep();
    } else if (this.#tableCounts || this.#tables.traffic_on.get(0)) await this.#end();
    return { againInMs: POLL_MS };
  }

  /** Only an agent would see a command's request lapse. */
  async stop(): Promise<void> {
    if (this.#tableCounts && !this.#context.options.serviceMetrics) await this.#end();
  }

  async #start(): Promise<void> {
    const { datapath, native } = this.#context;
    for (const name of GROWING_MAPS) (datapath.loaded.map(name) as GrowingMap).grow();
    datapath.followSockets(this.name, true);
    datapath.table.extend(RULES, true);
    const [tableCounts, wasOn] = [
      new TableCounts(datapath.table, this.#tables, this.#ports),
      this.#tables.traffic_on.get(0),
    ];
    setSwitch(this.#tables.traffic_on, true);
    this.#tableCounts = tableCounts;
    if (!wasOn) await runInSlices(followOpenFlows(native, this.#tables, this.#ports));
  }

  async #end(): Promise<void> {
    const { datapath } = this.#context;
    setSwitch(this.#tables.traffic_on, false);
    datapath.followSockets(this.name, false);
    datapath.table.extend(RULES, false);
    this.#tableCounts = undefined;
    await this.#sweep();
  }

  async #sweep(): Promise<void> {
    this.#sweptAt = performance.now();
    await runInSlices(sweep(this.#context.datapath.loaded));
    if (!this.#tableCounts) return;
    await runInSlices(this.#tableCounts.carryOver());
    this.#context.table.commit();
  }
}
