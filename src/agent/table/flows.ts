import { ForeignFlows } from "../../datapath/conntrack/foreign-flows.ts";
import { UdpPicks } from "../../datapath/conntrack/udp-picks.ts";
import { UnzonedFlows } from "../../datapath/conntrack/unzoned-flows.ts";
import type { ServiceSets } from "../../datapath/nftables/service-sets.ts";
import type { Element } from "../../datapath/nftables/set.ts";
import type { NftTable } from "../../datapath/nftables/table.ts";
import type { Upgrade, UpgradeParts } from "../../datapath/state/upgrade.ts";
import { messageOf } from "../../fault.ts";
import { type DevicePlan, hasIngressHook } from "../../plan/devices.ts";
import type { Context } from "../context.ts";

/** Looks after the open flows that the packet path cannot keep right by itself. */
export class FlowSync {
  readonly picks: UdpPicks;
  readonly #upgrade: Upgrade;
  readonly #parts: UpgradeParts;
  #firstPicks: readonly Element[] = [];

  constructor(table: NftTable, services: ServiceSets, { native, datapath, options, log }: Context) {
    const { tables, upgrade, program } = datapath.loaded;
    const { timeouts } = options;
    const conntrack = native.openConntrack();
    this.picks = new UdpPicks(table, tables, services, timeouts.udpStream);
    this.#upgrade = upgrade;
    this.#parts = {
      conntrack,
      table,
      tables,
      picks: this.picks,
      timeouts,
      second: () => program("fl_second"),
    };
    table.include(() => this.#firstPicks);

    const foreign = new ForeignFlows(conntrack, tables, this.picks);
    const unzoned = new UnzonedFlows(conntrack, table.nftables, tables, datapath.pins);
    // Services are written all the same, since new flows need none of this.
    const attempt = (outcome: string, job: () => void): void => {
      try {
        job();
      } catch (error) {
        log.warn(`${outcome}: ${messageOf(error)}.`);
      }
    };
    services.beforeFrontend = (frontend) =>
      attempt("Another proxy's UDP flows may change their backend", () => foreign.takeOver(frontend));
    services.onUdpBackendStopped = (name, backend) => unzoned.backendStops(name, backend);
    services.onSettled = () =>
      attempt("UDP flows may stay with a backend that has stopped", () => unzoned.deleteStale());
  }

  /** Runs the job that first writes the table. */
  *startTable(start: Generator<void>): Generator<void> {
    this.#firstPicks = yield* this.#upgrade.prepare(this.#parts);
    yield* start;
    this.#firstPicks = [];
  }

  /** Comes after the table is written, and before any device is hooked. */
  *moveOldFlows(devices: readonly DevicePlan[]): Generator<void> {
    if (!this.#upgrade.unfinished) return;
    const hooked = devices.filter(hasIngressHook).map(({ link }) => link.index);
    yield* this.#upgrade.moveFlows(this.#parts, hooked);
  }
}
