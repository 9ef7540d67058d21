import { Registry } from "prom-client";
import { expect, it } from "vitest";
import { addProcessMetrics } from "../../src/metrics/process.ts";

it("gives each process metric a value", async () => {
  const registry = new Registry();
  addProcessMetrics(registry, () => 3);
  const samples = [...(await registry.metrics()).matchAll(/^(\w+) (\S+)$/gm)];
  expect(samples).toHaveLength(7);
  for (const [, name, value] of samples) expect(Number(value), name).toBeGreaterThan(0);
});
