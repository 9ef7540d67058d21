import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import type { DeviceNeeds, Programs } from "../../agent/node/devices.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { messageOf } from "../../fault.ts";
import { objectKey, type ServiceRecord } from "../../model/records.ts";
import type { Conntrack } from "../../native-conntrack.ts";
import type { DevicePlan, Network } from "../../plan/devices.ts";
import { nodeSubject } from "../../plan/plan.ts";
import { runInSlices } from "../../time-slices.ts";
import { hasKeptFlows, IN_USE } from "./flows.ts";
import { KEEP_OBJECT_PATH } from "./maps.ts";
import { Moves } from "./moves.ts";
import { cannotLoad, Obstacles } from "./obstacles.ts";
import { asksToKeep, keepsClients } from "./plan.ts";
import { KEEP_RULES } from "./rules.ts";

const PROGRAMS: Programs = { ingress: "fl_keep_ingress", egress: "fl_keep_egress" };
const [LOOPBACK, GLOBAL_SCOPE] = [1, 0];
const POLL_MS = 1000;
/** A connection that has moved stalls until its entry is loosened. */
const MOVES_POLL_MS = 50;
const DRAIN_POLL_MS = 5000;

/**
 * Has the programs of keep.bpf.o on the devices from before the first Service that keeps its clients is written, until
 * the last such flow has ended.
 */
export class Keep implements FeatureController {
  readonly name: string = "keep";
  readonly errorMeans: string = "Clients' addresses may not be kept";
  readonly #context: FeatureContext;
  readonly #moves: Moves;
  readonly #obstacles = new Obstacles();
  /** The keys of the Services that keep their clients. */
  readonly #services = new Set<string>();
  /** The ports in the maps that ask for it. */
  readonly #ports = new Set<StoredPort>();
  #tables: Tables | undefined;
  #conntrack: Conntrack | undefined;
  #state: "off" | "attaching" | "on" | "refused" = "off";
  /** Until the first round has ended, an earlier run's Services may still be in the maps. */
  #checkFlowsAt = Infinity;
  #reportAt = 0;

  constructor(context: FeatureContext) {
    const { table, options, store, events } = context;
    this.#context = context;
    this.#moves = new Moves(table, options);
    for (const [key, service] of store.all("Service")) this.#followService(key, service);
    events.on(
      "change",
      (change) => change.kind === "Service" && this.#followService(change.key, change.after),
    );
    events.once("roundEnd", () => {
      this.#checkFlowsAt = 0;
    });
  }

  get holdsServices(): boolean {
    return this.#state === "attaching" || (this.#state === "off" && this.#services.size > 0);
  }

  get pending(): boolean {
    return this.holdsServices || (this.#state === "on" && this.#moves.pending);
  }

  followPort(port: StoredPort): void {
    this.#moves.follow(port);
    if (this.pending) this.#context.enqueue(this);
    const asks =
      port.entry && port.name?.owner === "service" && asksToKeep(port.entry, this.#context.options);
    this.#ports[asks ? "add" : "delete"](port);
  }

  async adopt(): Promise<void> {
    const { pins } = this.#context.datapath;
    // Release 0.2.0 leaves no pin.
    const upgrades = pins.retired().some((folder) => pins.has(folder, "fl_flows"));
    const inUse = pins.has("", IN_USE) || (upgrades && this.#ports.size > 0) || this.#services.size > 0;
    if (!inUse || !(await this.#prepare())) return;
    this.#state = "on";
    if (this.#tables) this.#moves.write(this.#tables, true);
  }

  planDevices(devices: readonly DevicePlan[], { addresses }: Network): DeviceNeeds {
    if (this.#state !== "on" && this.#state !== "attaching") return { egress: [] };
    // With the node's address on lo, a veth that looks like a pod's may lead to the other nodes.
    const unnumbered = addresses.some(({ index, scope }) => index === LOOPBACK && scope === GLOBAL_SCOPE);
    const uplinks = devices.filter(
      ({ entry }) => entry.role === "uplink" || (unnumbered && entry.role === "pod" && !entry.bridgePort),
    );
    return { egress: uplinks.map(({ link }) => link.index), programs: PROGRAMS };
  }

  async reconcile(): Promise<Result> {
    if (this.#state !== "on" && this.#services.size > 0 && (await this.#prepare())) {
      this.#state = "attaching";
      await this.#context.replanDevices();
      this.#state = "on";
    }
    const [tables, moves] = [this.#tables, this.#moves];
    if (this.#state !== "on" || !tables) return {};
    this.#conntrack ??= this.#context.native.openConntrack();
    if (moves.pending) moves.write(tables, true);
    if (moves.inUse) await runInSlices(moves.loosenEntries(tables, this.#conntrack));
    this.#report(tables);
    if (await this.#isUnused(this.#conntrack)) await this.#turnOff(tables, moves);
    return { againInMs: moves.inUse ? MOVES_POLL_MS : POLL_MS };
  }

  audit(): number {
    this.#moves.pending = true;
    return 0;
  }

  #followService(key: string, service: ServiceRecord | undefined): void {
    if (service && keepsClients(service, this.#context.options)) this.#services.add(key);
    else this.#services.delete(key);
    if (this.holdsServices) this.#context.enqueue(this);
  }

  /** If the kernel refuses, the Services are served all the same. */
  async #prepare(): Promise<boolean> {
    const { datapath, table, options } = this.#context;
    try {
      this.#tables ??= await datapath.loaded.addObject(KEEP_OBJECT_PATH);
      datapath.pins.note("", IN_USE);
      table.table.extend(KEEP_RULES, true);
      this.#reportAt = 0;
      this.#report(this.#tables);
      return true;
    } catch (error) {
      this.#state = "refused";
      this.#context.report(
        nodeSubject(options.nodeName),
        cannotLoad(messageOf(error).replace(/\)\..*/, ").")),
      );
      return false;
    }
  }

  #report(tables: Tables): void {
    if (performance.now() < this.#reportAt) return;
    this.#reportAt = performance.now() + POLL_MS;
    for (const notice of this.#obstacles.newNotices(tables))
      this.#context.report(nodeSubject(this.#context.options.nodeName), notice);
  }

  async #isUnused(conntrack: Conntrack): Promise<boolean> {
    if (this.#services.size > 0 || performance.now() < this.#checkFlowsAt) return false;
    const { datapath, options, store } = this.#context;
    this.#checkFlowsAt = performance.now() + DRAIN_POLL_MS;
    // A Service whose object cannot be read stays as an earlier run left it.
    for (const { name } of this.#ports)
      if (name && !store.all("Service").has(objectKey(name.namespace, name.name))) return false;
    const hasFlows = await runInSlices(
      hasKeptFlows(conntrack, datapath.loaded.tables, options.timeouts.udpStream),
    );
    return !hasFlows && this.#services.size === 0;
  }

  async #turnOff(tables: Tables, moves: Moves): Promise<void> {
    const { datapath, table } = this.#context;
    this.#state = "off";
    await this.#context.replanDevices();
    moves.write(tables, false);
    table.table.extend(KEEP_RULES, false);
    datapath.pins.remove("", IN_USE);
  }
}
