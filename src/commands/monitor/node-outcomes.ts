/** For the node's own TCP on the packet path, the table tells of the backend and the socket's hook of the outcome. */
import type { Event } from "../../datapath/maps/layout.ts";

/** Longer than the timeout of a handshake, with the sweep that finds it. */
const WAIT_MS = 6000;

/** Gives a function that takes new events, and returns those that are whole by now, or will not be. */
export function joinNodeOutcomes(): (events: readonly Event[], hasOutcomes: boolean) => Event[] {
  const waiting = new Map<string, { event: Event; until: number }>();
  const join = (event: Event): Event[] => {
    const { src, sport, dst, dport } = event.dialled;
    const key = [src, sport, dst, dport].join();
    const other = waiting.get(key)?.event;
    waiting.delete(key);
    if (other && (other.outcome === "none") !== (event.outcome === "none"))
      return [event.outcome === "none" ? { ...other, to: event.to } : { ...event, to: other.to }];
    waiting.set(key, { event, until: performance.now() + WAIT_MS });
    return other ? [other] : [];
  };
  return (events, hasOutcomes) => {
    const whole = events.flatMap((event) =>
      hasOutcomes && event.origin === "node" && event.kind === "flow" && event.dialled.protocol === "tcp"
        ? join(event)
        : event,
    );
    for (const [key, { event, until }] of waiting) {
      if (performance.now() < until) break;
      waiting.delete(key);
      whole.push(event);
    }
    return whole;
  };
}
