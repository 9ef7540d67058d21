import { expect, it, onTestFinished, vi } from "vitest";
import { RetryPacer } from "../../src/agent/retry-pacer.ts";

it.each([
  [10, 1000],
  [500, 4500],
  [60_000, 30_000],
])("after a retry of %i ms, pauses for %i ms", (took, pause) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const pacer = new RetryPacer(1000);
  const asked = performance.now();
  pacer.started();
  vi.advanceTimersByTime(took);
  pacer.caughtUpTo(asked);
  expect(pacer.dueInMs).toBe(Infinity);
  pacer.caughtUpTo(Infinity);
  expect(pacer.dueInMs).toBe(pause);
});
