/** What `monitor` prints, on a node and in the kubectl plugin. */
import type { Event } from "../../datapath/maps/layout.ts";
import { CAUSES, type Cause } from "../../features/failover/plan.ts";
import { type Cell, milliseconds, table } from "../shared/output.ts";

export interface ConnectionView {
  readonly time: string;
  readonly type: Event["kind"];
  readonly service: string | null;
  readonly protocol: string;
  readonly origin: string | null;
  /** Null for a socket that has no address yet. */
  readonly client: string | null;
  /** Stands in for it, if that socket is a pod's. */
  readonly clientPodUid?: string;
  readonly frontend: string;
  readonly backend: string | null;
  readonly reason: string | null;
  /** Null where there is no handshake, or no agent that counts traffic. An older agent has neither field. */
  readonly outcome?: Exclude<Event["outcome"], "none"> | null;
  readonly handshakeSeconds?: number | null;
}

/** It has the fields of the other events, and `since`. */
export interface EjectionChange {
  readonly time: string;
  readonly type: "eject" | "return";
  readonly service: string | null;
  readonly protocol: string | null;
  readonly origin: null;
  readonly client: null;
  readonly frontend: null;
  readonly backend: string;
  readonly reason: Cause;
  readonly since: string;
}

export type EventView = ConnectionView | EjectionChange;

export interface Gap {
  readonly type: "lost";
  readonly count: number;
  readonly paused: boolean;
}

/** Events come one at a time, so the columns are as wide as most need. */
const WIDTHS: readonly number[] = [12, 7, 24, 3, 22, 2, 22];

export function hasFailed(view: EventView): boolean {
  return view.type === "drop" || ("outcome" in view && (view.outcome ?? "connected") !== "connected");
}

function wordsOf(view: EventView): string[] {
  if ("since" in view) {
    const { type, backend, reason, since } = view;
    return [
      backend,
      type === "eject" ? `out since ${since.slice(11, 19)}: ${CAUSES[reason]}` : "no longer out",
    ];
  }
  const { client, origin, frontend, backend, reason, outcome, handshakeSeconds } = view;
  const time = handshakeSeconds ? ` in ${milliseconds(handshakeSeconds)}` : "";
  const ends = reason ? [`(${reason})`] : [`-> ${backend ?? "?"}`, ...(outcome ? [outcome + time] : [])];
  return [client ?? origin ?? "socket", "->", frontend, ...ends];
}

export function eventLine(view: EventView | Gap, node?: string): string {
  const where = node === undefined ? [] : [node];
  if (view.type === "lost")
    return table([
      [
        ...where,
        `Lost ${view.count} events${view.paused ? ", and perhaps more while this command was held up" : ""}.`,
      ],
    ]);
  const { time, type, service, protocol } = view;
  const [when = "", what = "", ...others] = [
    time.slice(11, 23),
    type,
    service ?? "-",
    protocol ?? "-",
    ...wordsOf(view),
  ].map((text, i) => text.padEnd(WIDTHS[i] ?? 0));
  const kind: Cell = { text: what, style: type === "eject" || hasFailed(view) ? "red" : "green" };
  return table([[when, ...where, kind, ...others]]);
}
