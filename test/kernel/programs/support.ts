/** The real programs and maps with no lab: nothing is attached, and packets come by BPF_PROG_TEST_RUN. */
import { EventEmitter } from "node:events";
import { mkdtempSync, rmdirSync } from "node:fs";
import type { SyncEvents } from "../../../src/agent/events.ts";
import type { SyncOptions } from "../../../src/agent/options.ts";
import { affectedBy, type OwnerId, planOwner, type ServiceInputs } from "../../../src/agent/planner.ts";
import { type RoundLimits, Rounds } from "../../../src/agent/services/rounds.ts";
import type { ServiceMirror } from "../../../src/datapath/maps/mirror.ts";
import { ServiceMaps } from "../../../src/datapath/maps/service-maps.ts";
import { DROP_REASONS, FIRST_BACKEND_ID, TAG } from "../../../src/datapath/nftables/tag.ts";
import { type Loaded, loadDatapath } from "../../../src/datapath/state/load.ts";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { MaglevTables } from "../../../src/features/algorithms/maglev-tables.ts";
import { FEATURES } from "../../../src/features/index.ts";
import { readSplit, SPLIT_ANNOTATION } from "../../../src/features/split/annotation.ts";
import { withSplit } from "../../../src/features/split/plan.ts";
import { keyOf, readObject } from "../../../src/model/objects.ts";
import type { Kind } from "../../../src/model/records.ts";
import { Store } from "../../../src/model/store.ts";
import { loadNative } from "../../../src/native.ts";
import type { Plan } from "../../../src/plan/plan.ts";
import { finish } from "../../../src/time-slices.ts";
import type { ApiObject } from "../../lab/objects/store.ts";
import { run } from "../../lab/process.ts";

const LIMITS = {
  maxFrontends: 65_536,
  maxBackends: 65_536,
  maxFlows: 4096,
  maxAffinities: 16,
  maxMaglevTables: 10,
};
/** The size of struct __sk_buff, and the offset of its priority. */
const [CONTEXT_BYTES, PRIORITY] = [192, 32];
/** A test run's packets come in by `lo`. */
export const DEVICE = 1;

/** TC_ACT_UNSPEC, which leaves a packet to the next program. */
export const PASS = -1;

export function frameOf(ip: Buffer, macs: Buffer = Buffer.alloc(12)): Buffer {
  return Buffer.concat([macs, Buffer.from(ip.readUInt8() >> 4 === 6 ? "86dd" : "0800", "hex"), ip]);
}

/** It only gives each backend an id. */
function noTable(ids: string[]): ServiceMirror {
  const nothing = () => {};
  const known = new Map<string, number>();
  const name = (key: string) => {
    if (!known.has(key)) known.set(key, FIRST_BACKEND_ID + ids.push(key) - 1);
    return { id: known.get(key) ?? 0, zone: 0 };
  };
  return {
    openPort: () => ({
      adopt: () => true,
      name,
      publish: nothing,
      changed: nothing,
      leaving: nothing,
      follow: nothing,
    }),
    mirror: nothing,
    closePort: nothing,
    portPrepared: nothing,
    publishPorts: nothing,
    beforeFrontend: nothing,
    replaceFrontend: nothing,
    setRanges: nothing,
    settle: nothing,
  };
}

/** The maps of a node named node-a, which the agent's own code writes. */
export class Programs {
  readonly store: Store = new Store((change) => {
    const owners = affectedBy(change, this.store);
    this.rounds.mark(owners === "all" ? [] : (owners as OwnerId[]));
  });
  readonly maps: ServiceMaps;
  readonly rounds: Rounds;
  readonly #backends: string[] = [];
  readonly #maglev: MaglevTables;

  static async start(limits?: RoundLimits): Promise<Programs> {
    const bpffs = mkdtempSync("/run/programs-");
    await run("mount", ["-t", "bpf", "bpf", bpffs]);
    return new Programs(bpffs, await loadDatapath(loadNative(), new Pins(bpffs), LIMITS), limits);
  }

  private constructor(
    readonly bpffs: string,
    readonly loaded: Loaded,
    limits?: RoundLimits,
  ) {
    const inputs = {
      store: this.store,
      options: { nodeName: "node-a", allowExternalIps: true, manifests: "" } as SyncOptions,
      annotations: FEATURES.flatMap(({ annotations = [] }) => annotations),
      refinements: [
        (plan: Plan, given: ServiceInputs) => {
          const split = readSplit(given.service.annotations?.[SPLIT_ANNOTATION]);
          return typeof split === "string" ? plan : withSplit(plan, split, given, this.store);
        },
      ],
    };
    this.#maglev = new MaglevTables(loaded.tables, "random");
    this.maps = new ServiceMaps(loaded.tables, noTable(this.#backends), (port) => this.#maglev.follow(port));
    this.rounds = new Rounds(
      this.maps,
      (owner) => planOwner(owner, inputs),
      new EventEmitter() as SyncEvents,
      limits,
    );
    finish(this.rounds.adopt());
    this.rounds.prune("Service");
  }

  async close(): Promise<void> {
    await run("umount", ["--lazy", this.bpffs]);
    rmdirSync(this.bpffs);
  }

  /** Only the store hears of them, until a round runs. */
  put(objects: readonly ApiObject[]): void {
    for (const object of objects) {
      const { key, record, error } = readObject(object.kind as Kind, object, "node-a");
      if (error) throw new Error(`${key}: ${error.path} ${error.cause}`);
      this.store.set(object.kind as Kind, key, record);
    }
  }

  remove(objects: readonly ApiObject[]): void {
    for (const object of objects)
      this.store.set(object.kind as Kind, keyOf(object.kind as Kind, object), undefined);
  }

  settle(): void {
    while (this.rounds.queued > 0) finish(this.rounds.round());
    for (const id of this.#maglev.due) finish(this.#maglev.write(id));
  }

  /** Runs a tc program on an IP packet. `data` is the frame afterwards. */
  run(program: string, ip: Buffer, priority = 0): { verdict: number; data: Buffer; priority: number } {
    const input = Buffer.alloc(CONTEXT_BYTES);
    input.writeUInt32LE(priority, PRIORITY);
    const { result, data, context } = this.loaded.program(program).testRun(frameOf(ip), input);
    return { verdict: result, data, priority: context?.readUInt32LE(PRIORITY) ?? 0 };
  }

  /** What tc ingress decides: a backend and whether it is masqueraded, a drop reason, or the priority if that is no tag. */
  ingress(ip: Buffer, priority = 0): string {
    const { verdict, data, priority: tag } = this.run("fl_ingress", ip, priority);
    if (verdict !== PASS || !data.equals(frameOf(ip)))
      throw new Error("The program has judged or changed the packet.");
    if ((tag & TAG.prefixMask) >>> 0 !== TAG.prefix) return tag === 0 ? "untouched" : `priority ${tag}`;
    const id = tag & TAG.id;
    const [reason] = Object.entries(DROP_REASONS).find(([, number]) => number === id) ?? [];
    return reason ?? `${this.#backends[id - FIRST_BACKEND_ID]}${tag & TAG.masquerade ? " masqueraded" : ""}`;
  }
}
