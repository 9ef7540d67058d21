import type { Logger } from "pino";
import type { SyncEvents } from "../../agent/events.ts";
import type { Tables } from "../../datapath/maps/tables.ts";
import { messageOf } from "../../fault.ts";
import { type Notice, nodeSubject, type Plan, type Subject } from "../../plan/plan.ts";
import { hasKey, keyIds, writeKeys } from "./keys.ts";
import { type KeepDefaults, needsClusterKey } from "./plan.ts";

/** The kubelet replaces a Secret's folder by a rename, which a watch of the file would miss. */
const POLL_MS = 2000;

export interface KeySource {
  /** Undefined if no file was named. It gives undefined while the key is being made. */
  readonly readKeys: (() => readonly string[] | undefined) | undefined;
  tell(subject: Subject, notice: Notice): void;
}

export interface ClusterKeyParts extends KeySource {
  readonly tables: Tables;
  readonly options: KeepDefaults & { readonly nodeName: string };
  readonly events: SyncEvents;
  readonly log: Logger;
}

/** Keeps the file's keys in the map. If the file is bad the last good ones stay, also over a restart. */
export class ClusterKey {
  readonly #parts: ClusterKeyParts;
  readonly #timer: NodeJS.Timeout;
  #problem: string | undefined;

  constructor(parts: ClusterKeyParts) {
    this.#parts = parts;
    this.#refresh();
    this.#timer = setInterval(() => this.#refresh(), POLL_MS).unref();
    parts.events.on("planned", (_, plan) => plan && this.#tellIfMissing(plan));
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #refresh(): void {
    const { readKeys, tables, log } = this.#parts;
    const writes = tables.keys.writes;
    try {
      const keys = readKeys ? readKeys() : [];
      if (keys) writeKeys(tables, keys);
      this.#problem = keys ? undefined : "The key is being made.";
    } catch (error) {
      const problem = messageOf(error);
      if (problem !== this.#problem)
        log.error(hasKey(tables) ? `${problem} The last good keys stay.` : problem);
      this.#problem = problem;
    }
    if (tables.keys.writes > writes) log.info(keyIds(tables), "The cluster keys have changed.");
  }

  /** With the flag it concerns every Service, and so goes to the Node. */
  #tellIfMissing(plan: Plan): void {
    const { options, tables, tell } = this.#parts;
    if (!needsClusterKey(plan, options) || hasKey(tables)) return;
    const why = this.#problem ?? "Start the agent with --cluster-key-file.";
    const message = `backends on other nodes see the entry node and not the client, since there is no cluster key. ${why}`;
    const byFlag = plan.ports[0]?.settings.clientAddress === "default";
    tell(byFlag ? nodeSubject(options.nodeName) : plan.owner, { reason: "NoClusterKey", message });
  }
}
