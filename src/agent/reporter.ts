import type { Logger } from "pino";
import { flagFor } from "../datapath/maps/sizes.ts";
import type { WriteError } from "../datapath/maps/table.ts";
import type { Tables } from "../datapath/maps/tables.ts";
import { objectKey } from "../model/records.ts";
import type { Notice, Owner, Subject } from "../plan/plan.ts";
import type { SyncEvents } from "./events.ts";

const REPEAT_MS = 30 * 60 * 1000;

/** Tells the operator what could not be served. Rounds find the same thing again, so repeats are held back. */
export class Reporter {
  readonly #log: Logger;
  readonly #tables: Tables;
  readonly #writeEvent: (subject: Subject, notice: Notice) => void;
  /** When each message was last reported, oldest first. */
  readonly #reported = new Map<string, number>();

  constructor(log: Logger, tables: Tables, writeEvent: (subject: Subject, notice: Notice) => void) {
    this.#writeEvent = writeEvent;
    this.#log = log;
    this.#tables = tables;
  }

  follow(events: SyncEvents): void {
    events.on("notice", (owner, notice) => this.notice(owner, notice));
    events.on("failed", (owner, error) => this.#failed(owner, error));
    events.on("repaired", (what, count) => {
      if (count > 0)
        this.#log.warn({ what, count }, "Repaired what something else had changed in the kernel.");
    });
  }

  notice(subject: Subject, notice: Notice): void {
    const name = subject.namespace ? objectKey(subject.namespace, subject.name) : subject.name;
    if (!this.#isFirstReport(`${subject.kind} ${name} ${subject.uid} ${notice.message}`)) return;
    this.#log.warn({ kind: subject.kind, object: name, reason: notice.reason }, `${name}: ${notice.message}`);
    this.#writeEvent(subject, notice);
  }

  #failed(owner: Owner | undefined, error: WriteError): void {
    const message = `not updated: ${this.#describe(error)}`;
    if (owner)
      this.notice(owner, { reason: error.full ? "MapFull" : "MapWriteFailed", message, thisNodeOnly: true });
    else if (this.#isFirstReport(message))
      this.#log.error({ map: error.map }, `An entry of no single Service was ${message}`);
  }

  #describe(error: WriteError): string {
    const flag = flagFor(error.map);
    const table = Object.values(this.#tables).find(({ name }) => name === error.map);
    if (!error.full || !flag || !table) return `${error.message}. It will be tried again.`;
    return `the map ${error.map} is full (${table.map.info().maxEntries} entries). Raise ${flag}.`;
  }

  #isFirstReport(what: string): boolean {
    const now = performance.now();
    for (const [old, when] of this.#reported) {
      if (now - when < REPEAT_MS) break;
      this.#reported.delete(old);
    }
    if (this.#reported.has(what)) return false;
    this.#reported.set(what, now);
    return true;
  }
}
