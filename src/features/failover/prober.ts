import { createSocket } from "node:dgram";
import { connect, isIPv6 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Target } from "../../datapath/maps/layout.ts";
import { codeOf } from "../../fault.ts";

/** "failed" means that this node could not ask, which says nothing of the target. */
export type Reply = "answered" | "refused" | "silent" | "failed";

export const PROBES_PER_SECOND: number = 300;
export const PROBE_BURST: number = 100;
/** The pause after each probe of a series. Lost packets would have to hit all five. */
const PAUSES_MS: readonly number[] = [170, 170, 170, 170, 420];
/** What a missing route or neighbour gives, and a blackhole or prohibit route. */
const UNREACHABLE: readonly unknown[] = ["EHOSTUNREACH", "ENETUNREACH", "EHOSTDOWN", "EINVAL", "EACCES"];

function replyOf(error: unknown): Reply {
  if (codeOf(error) === "ECONNREFUSED") return "refused";
  return UNREACHABLE.includes(codeOf(error)) ? "silent" : "failed";
}

/** A TCP handshake with no data, or an empty datagram. Returns what closes its socket. */
function send({ addr, port, protocol }: Target, onReply: (reply: Reply) => void): () => void {
  const onError = (error: unknown): void => onReply(replyOf(error));
  if (protocol === "tcp") {
    const socket = connect({ host: addr, port }, () => onReply("answered")).on("error", onError);
    return () => socket.destroy();
  }
  const socket = createSocket(isIPv6(addr) ? "udp6" : "udp4", () => onReply("answered"));
  socket.on("error", onError).on("connect", () => socket.send("", (error) => error && onError(error)));
  socket.connect(port, addr);
  return () => socket.close();
}

/** Sends all of failover's probes, and keeps them to their rate. */
export class Prober {
  sent = 0;
  #nextAt = 0;
  #stopped = false;

  /** Every series ends soon, as "failed". */
  stop(): void {
    this.#stopped = true;
  }

  /**
   * Probes each target up to five times, in about a second, and adds to `replies` as they come. It ends as soon as
   * `isSettled` holds. If the rate holds a probe up, the series gets longer, and never shorter.
   */
  async ask(targets: readonly Target[], replies: Set<Reply>, isSettled: () => boolean): Promise<void> {
    const settled = new AbortController();
    const closers: (() => void)[] = [];
    const onReply = (reply: Reply): void => {
      replies.add(reply);
      if (isSettled()) settled.abort();
    };
    for (const pause of targets.length > 0 ? PAUSES_MS : []) {
      if (this.#stopped) replies.add("failed");
      if (this.#stopped || isSettled()) break;
      await this.#waitForRoom(targets.length);
      this.sent += targets.length;
      closers.push(...targets.map((target) => send(target, onReply)));
      await sleep(pause, undefined, { signal: settled.signal }).catch(() => {});
    }
    for (const close of closers) close();
  }

  async #waitForRoom(probes: number): Promise<void> {
    const [now, interval] = [performance.now(), 1000 / PROBES_PER_SECOND];
    this.#nextAt = Math.max(this.#nextAt, now - PROBE_BURST * interval) + probes * interval;
    if (this.#nextAt > now) await sleep(this.#nextAt - now);
  }
}
