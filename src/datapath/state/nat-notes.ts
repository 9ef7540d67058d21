/**
 * An entry with the node's own NAT, as a CNI's masquerade, is the only record of the address that its backend sees. While
 * it is being replaced, a note in bpffs holds its tuples, so that the next agent can put it back.
 */
import { type Conntrack, CT_FLAGS, type CtEntry, type CtTuple, TCP_STATES } from "../../native-conntrack.ts";
import { reversed, sameEnds } from "../conntrack/entries.ts";
import type { Pins } from "./pins.ts";

/** Long enough for the flow's move to be repeated. */
const SECONDS = 300;

export function whileNoted<T>(pins: Pins, entry: CtEntry | undefined, replace: () => T): T {
  if (!entry || sameEnds(entry.original, reversed(entry.reply))) return replace();
  const ends = [entry.original, entry.reply].flatMap(({ src, sport, dst, dport }) => [
    src,
    sport,
    dst,
    dport,
  ]);
  const name = [entry.original.protocol, ...ends].join("-");
  pins.note("moving", name);
  const result = replace();
  pins.remove("moving", name);
  return result;
}

/** If the new entry was made after all, conntrack refuses the old one. */
export function restoreNoted(pins: Pins, conntrack: Conntrack): void {
  for (const name of pins.notes("moving")) {
    const [protocol, ...ends] = name.split("-");
    const tuple = ([src = "", sport, dst = "", dport]: string[]): CtTuple => ({
      protocol: protocol as CtTuple["protocol"],
      src,
      dst,
      sport: Number(sport),
      dport: Number(dport),
    });
    conntrack.create({
      original: tuple(ends),
      reply: tuple(ends.slice(4)),
      status: CT_FLAGS.seenReply,
      state: TCP_STATES.indexOf("established"),
      seconds: SECONDS,
      mark: 0,
      liberal: true,
    });
    pins.remove("moving", name);
  }
}
