import { setTimeout as sleep } from "node:timers/promises";
import { dateOf, now } from "../../clock.ts";
import { codecFor } from "../../datapath/maps/codec.ts";
import type { Event } from "../../datapath/maps/layout.ts";
import { codeOf } from "../../fault.ts";
import { renewRequest, requestCounts } from "../../features/traffic/request.ts";
import { withPort } from "../../model/address.ts";
import type { BpfRing } from "../../native.ts";
import { type FilterFlags, filterFrom, unknownService } from "../shared/filter.ts";
import { jsonLine, type OutputFlags, print, warn, watchReader } from "../shared/output.ts";
import { ownerNames } from "../shared/ports.ts";
import { untilSignal } from "../shared/signal.ts";
import { agentIsRunning, openState, type State } from "../shared/state.ts";
import { watchEjections } from "./ejections.ts";
import { type ConnectionView, type EventView, eventLine, type Gap, hasFailed } from "./line.ts";
import { joinNodeOutcomes } from "./node-outcomes.ts";
import { podUidsByCgroup } from "./pod-uids.ts";
import { watchSlotEvents } from "./slot-events.ts";

const [LEASE, LOST] = [0, 1];
const LEASE_NS = 3_000_000_000n;
const POLL_MS = 25;
/** Of the request to count traffic, which gives the outcomes. */
const COUNT_SECONDS = 3;
const RECORD_HEADER_BYTES = 8;

function outcomeOf({ kind, reason, outcome }: Event): Required<ConnectionView>["outcome"] {
  if (kind !== "drop") return outcome === "none" ? null : outcome;
  return reason === "no_backend" || reason === "backends_changing" ? "no_backend" : "denied";
}

function viewOf(event: Event, service: string | null, clientPodUid: string | null): ConnectionView {
  const { kind, dialled, to, handshakeUs } = event;
  const dropped = kind === "drop";
  return {
    time: dateOf(event.time).toISOString(),
    type: kind,
    service,
    protocol: dialled.protocol,
    origin: dropped ? null : event.origin,
    client: dialled.sport === 0 ? null : withPort(dialled.src, dialled.sport),
    ...(clientPodUid && { clientPodUid }),
    frontend: withPort(dialled.dst, dialled.dport),
    backend: dropped || to.dst === "::" ? null : withPort(to.dst, to.dport),
    reason: dropped ? event.reason : null,
    outcome: outcomeOf(event),
    handshakeSeconds: handshakeUs > 0 ? handshakeUs / 1e6 : null,
  };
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

export async function monitor(
  flags: OutputFlags & FilterFlags & { type?: readonly string[]; failed?: boolean },
): Promise<void> {
  const passes = filterFrom(flags);
  const wanted = (view: EventView): boolean =>
    passes(view) && (flags.type?.includes(view.type) ?? true) && (!flags.failed || hasFailed(view));
  const lineOf = flags.output === "json" ? jsonLine : eventLine;
  const state = openState(flags.bpfRoot);
  const { tables } = state;
  const readerHasGone = watchReader(state.native);
  unknownService(tables, flags).forEach(warn);
  if (!agentIsRunning(state) || !(await requestCounts(tables, COUNT_SECONDS)))
    warn("No agent counts traffic, so TCP may have no outcome, nor a client if connect() resolves it.");
  const control = state.tables.monitor;
  const ring = state.native.openRing(state.openMap("fl_events"), lockPath(state));
  const codec = codecFor(state.object.struct("event"));
  const nameOf = ownerNames(state.tables);
  const ejectionChanges = watchEjections(state.tables);
  const slotEvents = watchSlotEvents(state);
  const joined = joinNodeOutcomes();
  const podUidOf = podUidsByCgroup();
  const signal = untilSignal();

  let lost = control.get(LOST) ?? 0n;
  let renewed = now();
  control.set(LEASE, renewed + LEASE_NS);
  process.stderr.write("Listening. Stop with Ctrl-C.\n");
  while (!signal.aborted && !readerHasGone()) {
    await sleep(POLL_MS);
    const [time, lostNow] = [now(), control.get(LOST) ?? 0n];
    control.set(LEASE, time + LEASE_NS);
    renewRequest(tables, COUNT_SECONDS);
    const { records, missedBytes } = ring.read();
    const events = [...records.map((bytes) => codec.read(bytes, 0) as Event), ...slotEvents()];
    const views = joined(events, tables.traffic_on.get(0) === true).map((event) =>
      viewOf(event, nameOf(event.service), podUidOf(event.cgroup)),
    );
    await print(
      [...views, ...ejectionChanges()]
        .filter(wanted)
        .map((view) => lineOf(view))
        .join(""),
    );

    // Once the lease has run out, the programs no longer even count what is lost.
    const missed = Math.round(missedBytes / (RECORD_HEADER_BYTES + codec.size));
    const gap: Gap = {
      type: "lost",
      count: Number(lostNow - lost) + missed,
      paused: time - renewed > LEASE_NS,
    };
    if (gap.count > 0 || gap.paused) await print(lineOf(gap));
    [lost, renewed] = [lostNow, time];
  }
  leaveRing(state, ring);
}
