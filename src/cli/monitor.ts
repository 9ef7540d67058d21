import { setTimeout as sleep } from "node:timers/promises";
import { codecFor } from "../datapath/maps/codec.ts";
import type { Event } from "../datapath/maps/layout.ts";
import { codeOf, Fault } from "../fault.ts";
import { type FilterFlags, filterFrom, unknownService } from "../inspect/filter.ts";
import { ownerNames } from "../inspect/ports.ts";
import { openState, type State } from "../inspect/state.ts";
import { withPort } from "../model/address.ts";
import { type OutputFlags, print, row, warn } from "./output.ts";
import { untilSignal } from "./signal.ts";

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
const POLL_MS = 50;
const WIDTHS = [12, 7, 24, 3, 22, 2, 22];

function viewOf(event: Event, nameOf: (service: number) => string | null): EventView {
  const { kind, dialled, to } = event;
  const dropped = kind === "drop";
  return {
    time: new Date(Date.now() - Number(process.hrtime.bigint() - event.time) / 1e6).toISOString(),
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
  const { type, service, protocol, client, origin, frontend, backend, reason } = view;
  const kind = { text: type, style: type === "drop" ? "red" : "green" } as const;
  const cells = [
    view.time.slice(11, 23),
    kind,
    service ?? "-",
    protocol,
    client ?? origin ?? "socket",
    "->",
    frontend,
  ];
  return row([...cells, backend === null ? `(${reason})` : `-> ${backend}`], WIDTHS);
}

/** Only one monitor may run, since two would each get a part of the events. */
function lockRing({ native, pins }: State): { close(): void } {
  try {
    return native.lock(pins.path("", "programs"));
  } catch (error) {
    throw codeOf(error) === "EAGAIN"
      ? new Fault("Another `fairlead monitor` is running on this node. Stop it first.")
      : error;
  }
}

export async function monitor(
  flags: OutputFlags & FilterFlags & { type?: readonly string[] },
): Promise<void> {
  const passes = filterFrom(flags);
  const wanted = (view: EventView): boolean => passes(view) && (flags.type?.includes(view.type) ?? true);
  const json = flags.output === "json";
  const state = openState(flags.bpfRoot);
  unknownService(state.tables, flags).forEach(warn);
  if (flags.client) warn("--client hides TCP that is resolved in connect(), which has no address yet.");
  const control = state.tables.monitor;
  const lock = lockRing(state);
  const ring = state.native.openRing(state.openMap("fl_events"));
  const codec = codecFor(state.object.struct("event"));
  const nameOf = ownerNames(state.tables);
  const signal = untilSignal();

  ring.read();
  let lost = control.get(LOST) ?? 0n;
  let renewed = process.hrtime.bigint();
  control.set(LEASE, renewed + LEASE_NS);
  process.stderr.write("Listening. Stop with Ctrl-C.\n");
  while (!signal.aborted) {
    await sleep(POLL_MS);
    const [now, lostNow] = [process.hrtime.bigint(), control.get(LOST) ?? 0n];
    control.set(LEASE, now + LEASE_NS);
    const views = ring.read().map((bytes) => viewOf(codec.read(bytes, 0) as Event, nameOf));
    await print(
      views
        .filter(wanted)
        .map((view) => (json ? `${JSON.stringify(view)}\n` : line(view)))
        .join(""),
    );

    // Once the lease has run out, the programs no longer even count what is lost.
    const gap = { type: "lost", count: Number(lostNow - lost), paused: now - renewed > LEASE_NS };
    const words = `Lost ${gap.count} events${gap.paused ? ", and all while this command was held up" : ""}.\n`;
    if (gap.count > 0 || gap.paused) await print(json ? `${JSON.stringify(gap)}\n` : words);
    [lost, renewed] = [lostNow, now];
  }
  control.set(LEASE, 0n);
  lock.close();
}
