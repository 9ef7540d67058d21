import { MILLISECOND, SECOND } from "../../clock.ts";
import type { BackendKey } from "../../datapath/maps/layout.ts";
import type { StoredPort } from "../../datapath/maps/stored-port.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { targetOf } from "../../datapath/maps/target.ts";
import { type Backend, backendId } from "../../plan/plan.ts";
import { backendKeyId } from "./ejections.ts";
import type { Attempts } from "./maps.ts";
import type { FailoverPorts } from "./ports.ts";

/** bpf/features/failover/attempts.h has the same number. */
export const SUSPECT_AFTER: number = 3;
/** Until then, an attempt may simply be on its way. */
const PATIENCE = 300n * MILLISECOND;
const RECENT_ERROR = 2n * SECOND;
/** A UDP backend that is silent on a live node is left alone for this long, or until it answers. */
const EXCUSED_FOR = 60n * SECOND;

export interface Suspect {
  /** The `backendKeyId`. */
  readonly id: string;
  readonly port: StoredPort;
  readonly backend: Backend;
  /** Whether ICMP errors have come for it. */
  readonly hadError: boolean;
}

/** Reads the suspects that the programs name, and passes over those that need no probe. */
export class Suspects {
  readonly #tables: Tables;
  readonly #ports: FailoverPorts;
  readonly #excusedAt = new WeakMap<Backend, bigint>();

  constructor(tables: Tables, ports: FailoverPorts) {
    this.#tables = tables;
    this.#ports = ports;
  }

  /** Offers each that is due. One that `take` declines stays on the list. */
  *poll(now: bigint, take: (suspect: Suspect) => boolean): Generator<void> {
    const answering = new Map<StoredPort, boolean>();
    for (const [key] of [...this.#tables.suspects.entries()]) {
      const found = this.#read(key, now, answering);
      if (found !== "wait" && (!found || take(found))) this.#tables.suspects.delete(key);
      yield;
    }
  }

  /** For a suspect that has passed its check. */
  excuse(suspect: Suspect, now: bigint): void {
    if (!suspect.hadError) this.#excusedAt.set(suspect.backend, now);
    this.clear(suspect);
  }

  /** The backend is a suspect again only after three new attempts. */
  clear({ port, backend }: Suspect): void {
    const target = targetOf(port, backend);
    const attempts = this.#tables.attempts.get(target);
    if (attempts?.unanswered) this.#tables.attempts.set(target, { ...attempts, unanswered: 0 });
  }

  #read(key: BackendKey, now: bigint, answering: Map<StoredPort, boolean>): Suspect | "wait" | undefined {
    const port = this.#ports.byId.get(key.service);
    const backend = port?.backends.get(backendId(key.endpoint));
    const attempts = port && backend && this.#attempts(port, backend);
    if (!port || !backend || !attempts) return undefined;
    const hadError = now - attempts.errorAt < RECENT_ERROR && attempts.errorAt >= attempts.answeredAt;
    const suspect = { id: backendKeyId(key), port, backend, hadError };
    if (hadError) return suspect;
    if (attempts.unanswered < SUSPECT_AFTER) return undefined;
    if (now - attempts.failingSince < PATIENCE) return "wait";
    if (port.name?.protocol !== "udp") return suspect;
    const excusedAt = this.#excusedAt.get(backend);
    if (excusedAt && excusedAt > attempts.answeredAt && now - excusedAt < EXCUSED_FOR) return undefined;
    if (!answering.has(port)) answering.set(port, this.#everAnswered(port));
    return answering.get(port) ? suspect : undefined;
  }

  /** Otherwise the Service is a sink, whose silence means nothing. */
  #everAnswered(port: StoredPort): boolean {
    return [...port.backends.values()].some((backend) => this.#attempts(port, backend)?.answeredAt);
  }

  #attempts(port: StoredPort, backend: Backend): Attempts | undefined {
    return this.#tables.attempts.get(targetOf(port, backend));
  }
}
