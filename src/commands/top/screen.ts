/** The live table of `top`, on a node and in the kubectl plugin. */
import { setTimeout as sleep } from "node:timers/promises";
import { Fault } from "../../fault.ts";
import { FAILURES } from "../../features/traffic/counts.ts";
import { firstFew } from "../../model/text.ts";
import { type Cell, heading, jsonLine, line, milliseconds, percent, print, table } from "../shared/output.ts";
import { failuresOf, perSecond, type Rate, ratesOf, type Totals } from "./rates.ts";

export interface TopFlags {
  readonly output: "table" | "json";
  readonly for?: number;
}

export interface Reading {
  readonly node: string;
  readonly totals: Totals | null;
  readonly error: string | null;
}

export interface Nodes {
  /** Each node is to go on counting for `seconds`. */
  read(seconds: number): Promise<Reading[]>;
  podAt(backend: string): string | null;
}

const REFRESH_SECONDS = 2;
/** Rates are means over about this long, so that a quiet Service shows too. */
const WINDOW_SECONDS = 10;
const LEAST_REQUEST_SECONDS = 10;
const CLEAR_SCREEN = "\u001b[H\u001b[2J";

const rounded = (rate: number): string => (rate === 0 ? "0" : rate.toFixed(rate < 100 ? 1 : 0));

function bytes(rate: number): string {
  const power = Math.max(0, Math.min(3, Math.floor(Math.log10(rate) / 3)));
  return `${rounded(rate / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

function figures(rate: Rate): Cell[] {
  const { connectionsPerSecond, failuresPerSecond: by, handshakeSeconds } = rate;
  const attempts = Math.max(connectionsPerSecond + by.no_backend + by.denied, failuresOf(rate));
  const reasons = FAILURES.filter((reason) => by[reason] > 0);
  return [
    rounded(connectionsPerSecond),
    reasons.length > 0 ? { text: rounded(failuresOf(rate)), style: "red" } : "0",
    handshakeSeconds === null ? "-" : milliseconds(handshakeSeconds),
    bytes(rate.sentBytesPerSecond),
    bytes(rate.receivedBytesPerSecond),
    reasons.map((reason) => `${Math.ceil((100 * by[reason]) / attempts - 0.001)}% ${reason}`).join(", "),
  ];
}

function render(rates: readonly Rate[], byBackend: boolean): string {
  const names = ({ service, pod, backend, node, share }: Rate): Cell[] =>
    byBackend
      ? [pod ?? backend ?? `all of ${service}`, node ?? "-", share === null ? "-" : percent(share)]
      : [service];
  const titles = [
    ...(byBackend ? ["BACKEND", "NODE", "SHARE"] : ["SERVICE"]),
    "CONN/S",
    "FAIL/S",
    "HANDSHAKE",
    "SENT/S",
    "RECEIVED/S",
    "FAILURES",
  ];
  const rows = table([heading(titles), ...rates.map((rate) => [...names(rate), ...figures(rate)])]);
  return rates.length > 0 ? rows : `${rows}No Service has had traffic yet.\n`;
}

function problemsOf(readings: readonly Reading[]): string[] {
  return [...new Set(readings.flatMap(({ error }) => error ?? []))].map((error) => {
    const nodes = readings.filter((each) => each.error === error).map(({ node }) => node);
    return `${firstFew(nodes)}: ${error}`;
  });
}

function show(
  rates: readonly Rate[],
  readings: readonly Reading[],
  byBackend: boolean,
  flags: TopFlags,
): Promise<void> {
  if (flags.output === "json") {
    const errors = readings.flatMap(({ node, error }) => (error === null ? [] : { node, error }));
    return print(jsonLine({ time: new Date(), rows: rates, errors }));
  }
  const notes = problemsOf(readings).map((problem) => line(`Left out ${problem}`));
  const isLive = flags.for === undefined;
  if (!isLive || !process.stdout.isTTY)
    return print(render(rates, byBackend) + notes.join("") + (isLive ? "\n" : ""));
  const room = Math.max(1, (process.stdout.rows || 24) - 2 - notes.length);
  return print(CLEAR_SCREEN + render(rates.slice(0, room), byBackend) + notes.join(""));
}

/** Runs until the process is ended, or with `for` prints one table. */
export async function showTop(nodes: Nodes, byBackend: boolean, flags: TopFlags): Promise<void> {
  const history = new Map<string, Totals[]>();
  const pause = flags.for ?? REFRESH_SECONDS;
  for (let round = 0, took = 0; ; round++) {
    const began = performance.now();
    const readings = await nodes.read(Math.max(LEAST_REQUEST_SECONDS, pause + 5 + 3 * took));
    took = (performance.now() - began) / 1000;
    if (round === 0 && readings.every(({ totals }) => !totals))
      throw new Fault(problemsOf(readings).join(" "));
    const rows = readings.flatMap(({ node, totals }) => {
      // A node that has not answered may have stopped counting, or may have been restarted.
      const earlier = totals
        ? (history.get(node) ?? []).filter(({ seconds }) => seconds < totals.seconds)
        : [];
      const kept = earlier.filter(
        ({ seconds }, i) => i === earlier.length - 1 || seconds > (totals?.seconds ?? 0) - WINDOW_SECONDS,
      );
      history.set(node, totals ? [...kept, totals] : []);
      return totals && kept[0] ? perSecond(kept[0], totals) : [];
    });
    if (round > 0) await show(ratesOf(rows, nodes.podAt), readings, byBackend, flags);
    if (round > 0 && flags.for !== undefined) return;
    await sleep(1000 * pause);
  }
}
