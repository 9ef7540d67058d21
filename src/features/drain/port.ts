import { isOnNode } from "../../datapath/conntrack/owners.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { familyOf, UNSPECIFIED } from "../../model/address.ts";
import type { CtTuple } from "../../native-conntrack.ts";
import { backendId, type Frontend } from "../../plan/plan.ts";

export type FrontendPorts = Pick<Frontend, "addr" | "port" | "spans">;

/** Since when the backends of one port with a drain timeout have not served. Times are `performance.now`'s. */
export class DrainedPort {
  /** Kept here, since they have left the maps by the time that the Service is gone. */
  frontends: readonly FrontendPorts[] = [];
  isGone = false;
  timeoutMs = 0;
  #serving = new Set<string>();
  readonly #stoppedAt = new Map<string, number>();

  /** When some connections are next to be reset. */
  get dueAt(): number {
    const [first = Infinity] = this.#stoppedAt.values();
    return first + this.timeoutMs;
  }

  follow({ entry, backends }: StoredPort, time: number): void {
    const serving = new Set([...backends].flatMap(([id, { state }]) => (state === "down" ? [] : id)));
    for (const id of this.#serving) if (!serving.has(id)) this.#stoppedAt.set(id, time);
    for (const id of serving) this.#stoppedAt.delete(id);
    [this.#serving, this.isGone, this.timeoutMs] = [serving, !entry, entry?.drainMs ?? this.timeoutMs];
  }

  /** For a connection to this port whose backend does not serve. If that is news, as after a restart, it counts from now. */
  isOverdue(reply: CtTuple, time: number): boolean {
    const since = this.#stoppedSince(reply);
    if (since === undefined) this.#stoppedAt.set(backendId({ addr: reply.src, port: reply.sport }), time);
    return since !== undefined && since + this.timeoutMs <= time;
  }

  /** For a port that is gone: whether this connection was one of its own, and is overdue. */
  hadOverdue(tables: Tables, { dst, dport }: CtTuple, reply: CtTuple, time: number): boolean {
    const matches = ({ addr, port, spans }: FrontendPorts): boolean =>
      (spans?.some(({ first, last }) => first <= dport && dport <= last) ?? port === dport) &&
      (addr === dst || (addr === UNSPECIFIED[familyOf(dst)] && isOnNode(tables, dst)));
    return (this.#stoppedSince(reply) ?? Infinity) + this.timeoutMs <= time && this.frontends.some(matches);
  }

  /** Comes after a sweep that began at this time. */
  forgetOverdue(time: number): void {
    for (const [id, since] of this.#stoppedAt) if (since + this.timeoutMs <= time) this.#stoppedAt.delete(id);
  }

  /** A backend of port ranges has no port. */
  #stoppedSince({ src: addr, sport: port }: CtTuple): number | undefined {
    return (
      this.#stoppedAt.get(backendId({ addr, port })) ?? this.#stoppedAt.get(backendId({ addr, port: 0 }))
    );
  }
}
