import { SECOND } from "../../clock.ts";
import type { Cause, Finding } from "./plan.ts";

const RECHECK = 3n * SECOND;
/** What fails again stays out twice as long as the last time, up to this. */
const LONGEST_HOLD = 60n * SECOND;
const FORGET_AFTER = 300n * SECOND;
/** An ejection lapses this long after its next check was due. */
const GRACE = 5n * SECOND;

/** The backends, or the nodes, that have failed their probes, and when each is to be probed again. */
export class Outliers {
  readonly #failing = new Map<string, Finding & { checkAt: bigint; heldUntil: bigint }>();
  /** How long each was last held, and when it was last found failing. The oldest comes first. */
  readonly #history = new Map<string, { hold: bigint; at: bigint }>();

  get size(): number {
    return this.#failing.size;
  }

  get(key: string): Finding | undefined {
    return this.#failing.get(key);
  }

  /** For what an earlier run found. */
  adopt(key: string, finding: Finding): void {
    this.#failing.set(key, { ...finding, checkAt: finding.until - GRACE, heldUntil: 0n });
  }

  confirm(key: string, cause: Cause, now: bigint): void {
    const [before, past] = [this.#failing.get(key), this.#history.get(key)];
    const doubled = past && now - past.at < FORGET_AFTER ? 2n * past.hold : RECHECK;
    const hold = before ? (past?.hold ?? RECHECK) : doubled < LONGEST_HOLD ? doubled : LONGEST_HOLD;
    const [checkAt, heldUntil] = [now + RECHECK, before?.heldUntil ?? now + hold];
    const until = (heldUntil > checkAt ? heldUntil : checkAt) + GRACE;
    const since = before?.since ?? now;
    this.#failing.set(key, { cause, since, until, lasting: before !== undefined, checkAt, heldUntil });
    this.#history.delete(key);
    this.#history.set(key, { hold, at: now });
  }

  /** For one that has passed its check. If it must stay out for longer, it is checked again then. */
  isHeld(key: string, now: bigint): boolean {
    const outlier = this.#failing.get(key);
    if (!outlier || outlier.heldUntil <= now) return false;
    this.#failing.set(key, { ...outlier, checkAt: outlier.heldUntil });
    return true;
  }

  release(key: string): void {
    this.#failing.delete(key);
  }

  /** The most overdue first. */
  due(now: bigint): string[] {
    const due = [...this.#failing].filter(([, { checkAt }]) => checkAt <= now);
    return due.sort(([, a], [, b]) => Number(a.checkAt - b.checkAt)).map(([key]) => key);
  }

  /** For one whose check must wait for others, so that it does not lapse meanwhile. Returns whether its deadline moved. */
  postpone(key: string, now: bigint): boolean {
    const outlier = this.#failing.get(key);
    if (!outlier || outlier.until - now > RECHECK) return false;
    this.#failing.set(key, { ...outlier, until: now + GRACE });
    return true;
  }

  /** Returns whether an ejection has lapsed. */
  expire(now: bigint): boolean {
    const size = this.#failing.size;
    for (const [key, { until }] of this.#failing) if (until <= now) this.#failing.delete(key);
    for (const [key, { at }] of this.#history) {
      if (now - at < FORGET_AFTER) break;
      this.#history.delete(key);
    }
    return this.#failing.size < size;
  }
}
