import type { Feature, Seams } from "../../agent/feature.ts";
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
/** On a busy node the sweeps come less often, so that they take this share of the time. */
const MOST_BUSY = 0.02;
/** A handshake, or a UDP exchange that is not a stream, counts for this long. */
const BRIEFLY = 2n * SECOND;
/** The kernel's SCTP_CONNTRACK_ESTABLISHED. */
const SCTP_ESTABLISHED = 4;

/** Ends the counts whose end the programs of bpf/features/algorithms/load.h do not see. */
export class LeastConnections implements Feature {
  /** Whether a backend may have gone, whose count must go too. */
  pending: boolean = false;
  readonly #seams: Seams;
  readonly #tables: Tables;
  readonly #ports = new Set<StoredPort>();
  #conntrack: Conntrack | undefined;
  #restUntil = 0;

  constructor(seams: Seams) {
    this.#seams = seams;
    this.#tables = seams.datapath.loaded.tables;
  }

  followPort(port: StoredPort): void {
    const counts =
      port.entry && algorithmOf(port.entry, this.#seams.options.algorithm) === "least-connections";
    if (!counts && !this.#ports.delete(port)) return;
    if (counts) this.#ports.add(port);
    this.pending = true;
    this.#seams.wake();
  }

  async adopt(): Promise<void> {
    // An earlier run may have left counts with no Service.
    this.pending = this.#tables.loads_on.get(0) === true;
    if (this.#ports.size > 0) this.#switch(true);
  }

  async step(): Promise<number> {
    const started = performance.now();
    if (this.#ports.size === 0 && !this.pending) return Infinity;
    if (started < this.#restUntil) return this.#restUntil - started;
    if (this.#ports.size > 0) this.#switch(true);
    await runInSlices(this.#sweep());
    if (this.#ports.size === 0) this.#switch(false);
    const rest = (performance.now() - started) / MOST_BUSY;
    this.#restUntil = performance.now() + (rest > SWEEP_MS ? rest : 0);
    return this.pending ? 0 : SWEEP_MS;
  }

  #switch(on: boolean): void {
    setSwitch(this.#tables.loads_on, on);
    this.#seams.datapath.followSockets("least-connections", on);
  }

  *#sweep(): Generator<void> {
    const { load_flows } = this.#tables;
    if (this.pending) yield* this.#forgetGoneBackends();
    for (const flow of load_flows.entries()) {
      if (this.#ports.size === 0 || !this.#isOpen(flow))
        runProgram(this.#seams.datapath.loaded.program("fl_end_load"), load_flows.encode(...flow)[0]);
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
      const lasts = stream ? BigInt(this.#seams.options.timeouts.udpStream) * SECOND : BRIEFLY;
      return now() - ((stream ?? udp_flows.get(dialled))?.seen ?? 0n) < lasts;
    }
    this.#conntrack ??= this.#seams.native.openConntrack();
    const entry = this.#conntrack.find(dialled);
    const established = dialled.protocol === "tcp" ? TCP_STATES.indexOf("established") : SCTP_ESTABLISHED;
    if (entry?.reply.src === backend.addr && entry.state === established) return true;
    return now() - since < BRIEFLY && (!entry || entry.state < established);
  }
}
