import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { messageOf } from "../../fault.ts";
import type { Notice, Subject } from "../../plan/plan.ts";
import { type ApiClient, ApiError } from "./client.ts";

const MAX_QUEUED = 200;
const PAUSE_MS = 100;
const RETRY_MS: readonly number[] = [1000, 5000, 30_000];

function isFinal(status: number): boolean {
  return status >= 400 && status < 500 && status !== 429;
}

function eventNamespace({ namespace }: Subject): string {
  return namespace || "default";
}

/** Writes Kubernetes Events, one at a time. The log has each of them too, so they may be dropped. */
export class EventWriter {
  readonly #client: ApiClient;
  readonly #nodeName: string;
  readonly #log: Logger;
  #queued = 0;
  #last: Promise<void> = Promise.resolve();

  constructor(client: ApiClient, nodeName: string, log: Logger) {
    this.#client = client;
    this.#nodeName = nodeName;
    this.#log = log;
  }

  write(subject: Subject, notice: Notice): void {
    if (this.#queued >= MAX_QUEUED) return;
    this.#queued++;
    this.#last = this.#last.then(async () => {
      await this.#post(subject, notice);
      await sleep(PAUSE_MS);
      this.#queued--;
    });
  }

  async #post(subject: Subject, notice: Notice): Promise<void> {
    const path = `/api/v1/namespaces/${encodeURIComponent(eventNamespace(subject))}/events`;
    const body = this.#event(subject, notice);
    for (const pause of [...RETRY_MS, undefined]) {
      try {
        await this.#client.request({ method: "POST", path, body });
        return;
      } catch (error) {
        const status = error instanceof ApiError ? error.status : 0;
        if (status === 409) return;
        if (pause === undefined || isFinal(status)) return this.#giveUp(error, status);
        await sleep(pause);
      }
    }
  }

  #giveUp(error: unknown, status: number): void {
    const remedy = status === 403 ? ` Grant "create" on "events" in the agent's ClusterRole.` : "";
    this.#log.warn(
      { verb: "create", resource: "events" },
      `Cannot create an Event: ${messageOf(error)}.${remedy}`,
    );
  }

  /** Every node finds the same conflict. They give its Event the same name, so there is only one. */
  #event(subject: Subject, notice: Notice): object {
    const { kind, namespace, name, uid } = subject;
    const identity = [uid, notice.message, notice.thisNodeOnly ? this.#nodeName : ""].join("\n");
    const suffix = createHash("sha256").update(identity).digest("hex").slice(0, 16);
    const now = new Date().toISOString();
    return {
      apiVersion: "v1",
      kind: "Event",
      metadata: {
        namespace: eventNamespace(subject),
        name: `${name.slice(0, 200).replace(/[.-]+$/, "")}.${suffix}`,
      },
      involvedObject: { apiVersion: "v1", kind, namespace, name, uid },
      type: "Warning",
      reason: notice.reason,
      message: notice.thisNodeOnly ? `On ${this.#nodeName}: ${notice.message}` : notice.message,
      source: { component: "fairlead", host: this.#nodeName },
      firstTimestamp: notice.since?.toISOString() ?? now,
      lastTimestamp: now,
      count: 1,
    };
  }
}
