import type { Result } from "../../agent/controller.ts";
import type { FeatureContext, FeatureController } from "../../agent/feature.ts";
import { now, SECOND } from "../../clock.ts";
import type { Layout } from "../../datapath/maps/layout.ts";
import { runProgram } from "../../datapath/maps/query.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import { setSwitch, type Tables } from "../../datapath/maps/tables.ts";
import { targetId, targetOf } from "../../datapath/maps/target.ts";
import { type Conntrack, TCP_STATES } from "../../native-conntrack.ts";
import { algorithmOf } from "../../plan/plan.ts";
import { each, runInSlices } from "../../time-slices.ts";

const SWEEP_MS = 1000;
/** A handshake, or a UDP exchange that is not a stream, counts for this long. */
const BRIEFLY = 2n * SECOND;
/** The kernel's SCTP_CONNTRACK_ESTABLISHED. */
const SCTP_ESTABLISHED = 4;

/** Ends the counts whose end the programs of bpf/features/algorithms/load.h do not see. */
export class LeastConnections implements FeatureController {
  readonly name: string = "least-connections";
  readonly errorMeans: string = "Ended connections may still be counted";
  /** On a busy node the sweeps come less often. */
  readonly maxLoad: number = 0.02;
  /** Whether a backend may have gone, whose count must go too. */
  pending: boolean = false;
  readonly #context: FeatureContext;
  readonly #tables: Tables;
  readonly #ports = new Set<StoredPort>();
  #conntrack: Conntrack | undefined;

  constructor(context: FeatureContext) {
    this.#context = context;
    this.#tables = context.datapath.loaded.tables;
  }

  followPort(port: StoredPort): void {
    const counts =
      port.entry && algorithmOf(port.entry, this.#context.options.algorithm) === "least-connections";
    if (!counts && !this.#ports.delete(port)) return;
    if (counts) this.#ports.add(port);
    this.pending = true;
    this.#context.enqueue(this);
  }

  adopt(): void {
    // An earlier run may have left counts with no Service.
    this.pending = this.#tables.loads_on.get(0) === true;
    if (this.#ports.size > 0) this.#switch(true);
  }

  async reconcile(): Promise<Result> {
    if (this.#ports.size === 0 && !this.pending) return {};
    if (this.#ports.size > 0) this.#switch(true);
    await runInSlices(this.#sweep());
    if (this.#ports.size === 0) this.#switch(false);
    return { againInMs: this.pending ? 0 : SWEEP_MS };
  }

  #switch(on: boolean): void {
    setSwitch(this.#tables.loads_on, on);
    this.#context.datapath.followSockets("least-connections", on);
  }

  *#sweep(): Generator<void> {
    const { load_flows } = this.#tables;
    if (this.pending) yield* this.#forgetGoneBackends();
    for (const flow of load_flows.entries()) {
      if (this.#ports.size === 0 || !this.#isOpen(flow))
        runProgram(this.#context.datapath.loaded.program("fl_end_load"), load_flows.encode(...flow)[0]);
      yield;
    }
  }

  *#forgetGoneBackends(): Generator<void> {
    const { load_counts } = this.#tables;
    this.pending = false;
    const gone = new Map(Array.from(load_counts.entries(), ([key]) => [`${targetId(key)} ${key.pod}`, key]));
    for (const port of gone.size > 0 ? this.#ports : [])
      yield* each(port.backends.values(), (backend) =>
        gone.delete(`${targetId(targetOf(port, backend))} ${backend.pod ?? 0}`),
      );
    yield* each(gone.values(), (key) => load_counts.delete(key));
  }

  #isOpen([dialled, { backend, since }]: Layout["load_flows"]): boolean {
    if (dialled.protocol === "udp") {
      const [stream, { udp_flows }] = [this.#tables.udp_streams.get(dialled), this.#tables];
      const lasts = stream ? BigInt(this.#context.options.timeouts.udpStream) * SECOND : BRIEFLY;
      return now() - ((stream ?? udp_flows.get(dialled))?.seen ?? 0n) < lasts;
    }
    this.#conntrack ??= this.#context.native.openConntrack();
    const entry = this.#conntrack.find(dialled);
    const established = dialled.protocol === "tcp" ? TCP_STATES.indexOf("established") : SCTP_ESTABLISHED;
    if (entry?.reply.src === backend.addr && entry.state === established) return true;
    return now() - since < BRIEFLY && (!entry || entry.state < established);
  }
}
