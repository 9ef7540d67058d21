import { Registry } from "prom-client";
import { afterEach, expect, it, vi } from "vitest";
import { Health } from "../../src/agent/health.ts";
import { healthRoutes } from "../../src/http/routes.ts";

afterEach(() => vi.useRealTimers());

it("fails both checks once an update has waited too long, and until it is done", async () => {
  vi.useFakeTimers();
  const health = new Health(60_000);
  const routes = healthRoutes(health, new Registry());
  const statuses = () =>
    Promise.all(
      ["/healthz", "/livez"].map(async (path) => (await routes({ path, localAddress: "" })).status),
    );

  expect(await statuses()).toEqual([503, 200]);
  health.updated();
  vi.advanceTimersByTime(600_000);
  health.queued();
  vi.advanceTimersByTime(59_000);
  health.queued();
  expect(await statuses()).toEqual([200, 200]);
  vi.advanceTimersByTime(2000);
  expect(await statuses()).toEqual([503, 503]);
  health.updated();
  expect(await statuses()).toEqual([200, 200]);
});
