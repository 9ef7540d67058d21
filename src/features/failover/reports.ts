import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "pino";
import { dateOf } from "../../clock.ts";
import { objectKey } from "../../model/records.ts";
import type { Store } from "../../model/store.ts";
import { backendId, type Notice, nodeSubject, type PortName, type Subject } from "../../plan/plan.ts";
import type { PortEjection } from "./ejections.ts";
import { knownNodes } from "./node-check.ts";
import { CAUSES } from "./plan.ts";

/** What all nodes together may ask of the API server. */
const EVENTS_PER_SECOND = 10;
/** Until the Nodes are listed. */
const ASSUMED_NODES = 1000;
const MOST_QUEUED = 20;
/** The API server keeps an Event for an hour, and refuses another of its name. */
const REPEAT_MS = 30 * 60 * 1000;

/** A node waits this long before each Event. `draw` is random, from 0 to 1. */
export function eventDelayMs(nodes: number, draw: number): number {
  return ((0.5 + draw) * nodes * 1000) / EVENTS_PER_SECOND;
}

export type EjectionReporter = (port: PortName, ejection: PortEjection) => void;

export interface ReportParts {
  readonly store: Store;
  readonly log: Logger;
  readonly signal: AbortSignal;
  writeEvent(subject: Subject, notice: Notice): void;
}

/** The text names no node that found it, so that all nodes make one Event of it. */
function reportOf(port: PortName, { backend, cause, since }: PortEjection, store: Store): [Subject, Notice] {
  const { namespace, name, protocol } = port;
  if (cause === "dead_node") {
    const message = "it does not answer, so failover has taken its backends out.";
    return [nodeSubject(backend.node), { reason: "NodeEjected", message, since: dateOf(since) }];
  }
  const uid = store.all("Service").get(objectKey(namespace, name))?.uid ?? "";
  const message = `failover has taken the backend ${backendId(backend)}/${protocol} out, since ${CAUSES[cause]}.`;
  return [
    { kind: "Service", namespace, name, uid },
    { reason: "BackendEjected", message, since: dateOf(since) },
  ];
}

/** Logs each ejection at once. Every node finds the same ones, so each spaces its Events by the size of the cluster. */
export function ejectionReporter({ store, log, signal, writeEvent }: ReportParts): EjectionReporter {
  /** By report: the ejection that was last logged, and when its Event was queued. The oldest comes first. */
  const told = new Map<string, { since: bigint; queuedAt: number }>();
  const queue: [Subject, Notice][] = [];
  const drain = async (): Promise<void> => {
    for (let next = queue[0]; next; next = queue[0]) {
      const nodes = knownNodes(store)?.size ?? ASSUMED_NODES;
      await sleep(eventDelayMs(nodes, Math.random()), undefined, { signal });
      writeEvent(...next);
      queue.shift();
    }
  };
  return (port, ejection) => {
    const [subject, notice] = reportOf(port, ejection, store);
    const object = subject.namespace ? objectKey(subject.namespace, subject.name) : subject.name;
    const id = `${subject.uid} ${object} ${notice.message}`;
    for (const [old, { queuedAt }] of told) {
      if (performance.now() - queuedAt < REPEAT_MS) break;
      told.delete(old);
    }
    const before = told.get(id);
    if (before?.since === ejection.since) return;
    told.set(id, { since: ejection.since, queuedAt: before?.queuedAt ?? performance.now() });
    log.warn({ kind: subject.kind, object, reason: notice.reason }, `${object}: ${notice.message}`);
    if (!before && queue.length < MOST_QUEUED && queue.push([subject, notice]) === 1) drain().catch(() => {});
  };
}
