import { now, SECOND } from "../../clock.ts";
import type { Target } from "../../datapath/maps/layout.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { targetId } from "../../datapath/maps/target.ts";

/** Longer than any check. It only matters if the agent dies during one. */
const LEASE = 60n * SECOND;

/** Whether such a packet has come since the listening began. */
export interface Heard {
  /** From a host, that is any packet. */
  served(target: Target): boolean;
  /** A reset, or an ICMP error from its own address. */
  refused(target: Target): boolean;
}

export function hostOf(addr: string): Target {
  return { addr, port: 0, protocol: "any" };
}

/** Has the programs tell which targets send packets. See bpf/features/failover/watch.h. */
export class Listener {
  readonly #tables: Tables;
  /** How many checks listen for each target. */
  readonly #users = new Map<string, number>();

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  /** Ends what an earlier run was listening for. */
  reset(): void {
    const { heard, listen_until } = this.#tables;
    for (const [target] of [...heard.entries()]) heard.delete(target);
    if (listen_until.get(0)) listen_until.set(0, 0n);
  }

  async during<T>(targets: readonly Target[], check: (heard: Heard) => Promise<T>): Promise<T> {
    const { heard, listen_until } = this.#tables;
    const added: Target[] = [];
    const since = now();
    try {
      for (const target of targets) {
        this.#count(target, 1);
        added.push(target);
      }
      listen_until.set(0, since + LEASE);
      return await check({
        served: (target) => (heard.get(target)?.servedAt ?? 0n) > since,
        refused: (target) => (heard.get(target)?.refusedAt ?? 0n) > since,
      });
    } finally {
      for (const target of added) this.#count(target, -1);
      if (this.#users.size === 0) listen_until.set(0, 0n);
    }
  }

  #count(target: Target, change: 1 | -1): void {
    const id = targetId(target);
    const before = this.#users.get(id) ?? 0;
    if (before === 0) this.#tables.heard.set(target, { servedAt: 0n, refusedAt: 0n });
    if (before + change > 0) return void this.#users.set(id, before + change);
    this.#users.delete(id);
    this.#tables.heard.delete(target);
  }
}
