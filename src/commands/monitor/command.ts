import { setTimeout as sleep } from "node:timers/promises";
import { dateOf, now } from "../../clock.ts";
import { codecFor } from "../../datapath/maps/codec.ts";
import type { Event } from "../../datapath/maps/layout.ts";
import { codeOf } from "../../fault.ts";
import { withPort } from "../../model/address.ts";
import type { BpfRing } from "../../native.ts";
import { type FilterFlags, filterFrom, unknownService } from "../shared/filter.ts";
import { type OutputFlags, print, warn } from "../shared/output.ts";
import { ownerNames } from "../shared/ports.ts";
import { untilSignal } from "../shared/signal.ts";
import { openState, type State } from "../shared/state.ts";
import { type EjectionChange, ejectionLine, watchEjections } from "./ejections.ts";
import { eventLine } from "./line.ts";
import { watchSlotEvents } from "./slot-events.ts";

interface EventView {
  readonly time: string;
  readonly type: Event["kind"];
  readonly service: string | null;
  readonly protocol: string;
  readonly origin: string | null;
  /** Null on the socket path, where there is no address yet. */
  readonly client: string | null;
  readonly frontend: string;
  readonly backend: string | null;
  readonly reason: string | null;
}

const [LEASE, LOST] = [0, 1];
const LEASE_NS = 3_000_000_000n;
const POLL_MS = 25;
const [STDIN, STDOUT] = [0, 1];
const RECORD_HEADER_BYTES = 8;

function viewOf(event: Event, nameOf: (service: number) => string | null): EventView {
  const { kind, dialled, to } = event;
  const dropped = kind === "drop";
  return {
    time: dateOf(event.time).toISOString(),
    type: kind,
    service: nameOf(event.service),
    protocol: dialled.protocol,
    origin: dropped ? null : event.origin,
    client: dialled.sport === 0 ? null : withPort(dialled.src, dialled.sport),
    frontend: withPort(dialled.dst, dialled.dport),
    backend: dropped ? null : withPort(to.dst, to.dport),
    reason: dropped ? event.reason : null,
  };
}

function line(view: EventView): string {
  const { time, type, service, protocol, client, origin, frontend, backend, reason } = view;
  const outcome = backend === null ? `(${reason})` : `-> ${backend}`;
  return eventLine(time, type, type === "drop", [
    service ?? "-",
    protocol,
    client ?? origin ?? "socket",
    "->",
    frontend,
    outcome,
  ]);
}

/** Every monitor holds a shared lock on this folder, so whoever can lock it alone is the last. */
const lockPath = ({ pins }: State): string => pins.path("", "programs");

/** The last monitor ends the lease. Any other would cut off those that go on. */
function leaveRing(state: State, ring: BpfRing): void {
  ring.close();
  try {
    const lock = state.native.lock(lockPath(state));
    state.tables.monitor.set(LEASE, 0n);
    lock.close();
  } catch (error) {
    if (codeOf(error) !== "EAGAIN" && codeOf(error) !== "ENOENT") throw error;
  }
}

/**
 * A container runtime keeps the output of a broken `kubectl exec -i` open, and closes only its input.
 * Input that was closed from the start, as by `ssh -n`, says nothing of the reader.
 */
function watchReader({ native }: State): () => boolean {
  const hadInput = !native.hasHungUp(STDIN);
  return () => native.hasHungUp(STDOUT) || (hadInput && native.hasHungUp(STDIN));
}

export async function monitor(
  flags: OutputFlags & FilterFlags & { type?: readonly string[] },
): Promise<void> {
  const passes = filterFrom(flags);
  const wanted = (view: EventView | EjectionChange): boolean =>
    passes(view) && (flags.type?.includes(view.type) ?? true);
  const json = flags.output === "json";
  const state = openState(flags.bpfRoot);
  unknownService(state.tables, flags).forEach(warn);
  if (flags.client) warn("--client hides TCP that is resolved in connect(), which has no address yet.");
  const control = state.tables.monitor;
  const readerHasGone = watchReader(state);
  const ring = state.native.openRing(state.openMap("fl_events"), lockPath(state));
  const codec = codecFor(state.object.struct("event"));
  const nameOf = ownerNames(state.tables);
  const ejectionChanges = watchEjections(state.tables);
  const slotEvents = watchSlotEvents(state);
  const signal = untilSignal();

  let lost = control.get(LOST) ?? 0n;
  let renewed = now();
  control.set(LEASE, renewed + LEASE_NS);
  process.stderr.write("Listening. Stop with Ctrl-C.\n");
  while (!signal.aborted && !readerHasGone()) {
    await sleep(POLL_MS);
    const [time, lostNow] = [now(), control.get(LOST) ?? 0n];
    control.set(LEASE, time + LEASE_NS);
    const { records, missedBytes } = ring.read();
    const events = [...records.map((bytes) => codec.read(bytes, 0) as Event), ...slotEvents()];
    const views = events.map((event) => viewOf(event, nameOf));
    await print(
      [...views, ...ejectionChanges()]
        .filter(wanted)
        .map((view) =>
          json ? `${JSON.stringify(view)}\n` : "since" in view ? ejectionLine(view) : line(view),
        )
        .join(""),
    );

    // Once the lease has run out, the programs no longer even count what is lost.
    const missed = Math.round(missedBytes / (RECORD_HEADER_BYTES + codec.size));
    const gap = { type: "lost", count: Number(lostNow - lost) + missed, paused: time - renewed > LEASE_NS };
    const words = `Lost ${gap.count} events${gap.paused ? ", and perhaps more while this command was held up" : ""}.\n`;
    if (gap.count > 0 || gap.paused) await print(json ? `${JSON.stringify(gap)}\n` : words);
    [lost, renewed] = [lostNow, time];
  }
  leaveRing(state, ring);
}
