import type { Logger } from "pino";
import { Fault, messageOf } from "../fault.ts";
import type { Controller, Result } from "./controller.ts";
import type { Health } from "./health.ts";
import { RetryPacer } from "./retry-pacer.ts";

export interface QueueParts {
  /** Each controller runs at least this often. */
  readonly periodMs: number;
  readonly health: Health;
  readonly log: Logger;
  /** Comes after each run. `synced` says whether that has updated the health. */
  afterRun(synced: boolean): void;
}

export interface ControllerStats {
  runs: number;
  failures: number;
  seconds: number;
}

interface Item {
  readonly controller: Controller;
  readonly retries: RetryPacer;
  readonly stats: ControllerStats;
  /** Both by `performance.now`. */
  dueAt: number;
  restsUntil: number;
  running: Promise<void> | undefined;
  failed: boolean;
  /** The message of the last run's error, which is logged only once. */
  error: string | undefined;
}

const MIN_RETRY_MS = 1000;
/** A rest that is shorter than this is not worth delaying a change for. */
const MIN_REST_MS = 1000;

export function logError(log: Logger, meaning: string, error: unknown): void {
  log.error(`${meaning}: ${messageOf(error).replace(/\.$/, "")}. It will be tried again.`);
}

/**
 * Runs each controller when something has asked for it, when it has asked to be run again, and after a failure. Runs of
 * different controllers overlap, and a long one pauses often, so none waits for another.
 */
export class WorkQueue {
  readonly #parts: QueueParts;
  readonly #items = new Map<Controller, Item>();
  #timer: NodeJS.Timeout | undefined;
  #soon: NodeJS.Immediate | undefined;
  /** Set while the queue runs. */
  #fail: ((error: unknown) => void) | undefined;

  constructor(parts: QueueParts) {
    this.#parts = parts;
  }

  get controllers(): Controller[] {
    return [...this.#items.keys()];
  }

  /** How many updates have been seen and are not in the kernel yet. */
  get pending(): number {
    return this.controllers.reduce((sum, { pending = 0 }) => sum + Number(pending), 0);
  }

  get stats(): [name: string, stats: ControllerStats][] {
    return Array.from(this.#items.values(), ({ controller, stats }) => [controller.name, stats]);
  }

  /** Controllers adopt, and are audited, in the order in which they were added. */
  add(controller: Controller): void {
    this.#items.set(controller, {
      controller,
      retries: new RetryPacer(MIN_RETRY_MS),
      stats: { runs: 0, failures: 0, seconds: 0 },
      dueAt: 0,
      restsUntil: 0,
      running: undefined,
      failed: false,
      error: undefined,
    });
  }

  /** Asks for a run. Calls that come before it begins count as one. */
  enqueue(controller: Controller): void {
    const item = this.#items.get(controller);
    if (!item) return;
    item.dueAt = 0;
    this.#dispatchSoon();
  }

  /** Ends once the signal has aborted and the runs under way have ended. */
  async run(signal: AbortSignal): Promise<void> {
    const items = [...this.#items.values()];
    for (const { controller } of items) await controller.adopt?.();
    for (const item of items) if (item.controller.runsFirst) await this.#reconcile(item);
    try {
      await new Promise((resolve, reject) => {
        if (signal.aborted) resolve(undefined);
        signal.addEventListener("abort", resolve);
        this.#fail = reject;
        this.#dispatchSoon();
      });
    } finally {
      this.#fail = undefined;
      clearTimeout(this.#timer);
    }
    await Promise.all(items.map(({ running }) => running));
    for (const { controller } of items) await controller.stop?.();
  }

  /** In the event loop's next turn, so that events which have arrived together are taken together. */
  #dispatchSoon(): void {
    this.#soon ??= setImmediate(() => {
      this.#soon = undefined;
      this.#dispatch();
    });
  }

  #dispatch(): void {
    const fail = this.#fail;
    if (!fail) return;
    let sleepMs = this.#parts.periodMs;
    for (const item of this.#items.values()) {
      const waitMs = item.running || !item.controller.reconcile ? Infinity : waitOf(item);
      if (waitMs > 0) {
        sleepMs = Math.min(sleepMs, waitMs);
        continue;
      }
      item.running = this.#reconcile(item).then(() => {
        item.running = undefined;
        this.#dispatchSoon();
      }, fail);
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#dispatch(), Math.ceil(sleepMs));
  }

  async #reconcile(item: Item): Promise<void> {
    const { controller, retries, stats } = item;
    const { periodMs, health, afterRun } = this.#parts;
    const started = performance.now();
    const isRetry = item.failed && retries.dueInMs === 0;
    if (isRetry) retries.started();
    item.dueAt = Infinity;
    const { againInMs = periodMs, failed = false, synced, waitingSince } = await this.#attempt(item, isRetry);

    const ended = performance.now();
    const restMs = controller.maxLoad ? (ended - started) / controller.maxLoad : 0;
    item.restsUntil = restMs > MIN_REST_MS ? ended + restMs : 0;
    item.dueAt = Math.min(item.dueAt, ended + Math.min(againInMs, periodMs));
    item.failed = failed;
    retries.caughtUpTo(waitingSince ?? Infinity);
    stats.runs++;
    stats.failures += Number(failed);
    stats.seconds += (ended - started) / 1000;

    const counts = synced !== undefined && ![...this.#items.values()].some(isVitalAndDown);
    if (counts) health.updated(synced === "fully", waitingSince);
    afterRun(counts);
  }

  async #attempt(item: Item, isRetry: boolean): Promise<Result> {
    const { controller } = item;
    try {
      const result = (await controller.reconcile?.(isRetry)) ?? {};
      // Health has stood still meanwhile.
      if (isVitalAndDown(item)) for (const other of this.controllers) this.enqueue(other);
      item.error = undefined;
      return result;
    } catch (error) {
      if (!controller.errorMeans || (controller.vital && error instanceof Fault)) throw error;
      if (messageOf(error) !== item.error) logError(this.#parts.log, controller.errorMeans, error);
      item.error = messageOf(error);
      return { failed: true };
    }
  }
}

function isVitalAndDown({ controller, error }: Item): boolean {
  return controller.vital === true && error !== undefined;
}

function waitOf({ dueAt, restsUntil, failed, retries }: Item): number {
  const now = performance.now();
  return Math.max(restsUntil - now, Math.min(dueAt - now, failed ? retries.dueInMs : Infinity));
}
