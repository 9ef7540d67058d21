import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect } from "vitest";
import type { Lab } from "../lab/lab.ts";
import { tablesOf } from "../lab/maps.ts";
import { bulkAddress, bulkClusterIP, bulkService } from "../lab/objects/bulk.ts";
import { startTraffic } from "../lab/traffic.ts";
import { slowdown } from "../lab/wait.ts";

/**
 * Kills node-a's agent under load, in turn during start-up and while it replaces all the backends of
 * one large Service.
 */
export async function expectToSurviveKills(
  lab: Lab,
  { kills, backends: size, pauseMs }: { kills: number; backends: number; pauseMs: number },
) {
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
  await lab.apply(...bulkService(0, size));
  const { frontends, backends } = tablesOf(lab.nodeA);
  const service =
    frontends.get({ addr: bulkClusterIP(0), port: 80, protocol: "tcp", match: "address" })?.service ?? 0;
  const has = (n: number) =>
    backends.get({ service, endpoint: { addr: bulkAddress(n), port: 8080 } }) !== undefined;
  const stored = () => [...backends.entries()].filter(([key]) => key.service === service).length;
  await lab.agent(lab.nodeA).stop();
  const began = performance.now();
  await (await lab.startAgent(lab.nodeA)).stop();
  const startUpMs = performance.now() - began;

  const stopTraffic = await startTraffic(lab, web, { pauseMs });
  let midWrite = 0;
  for (const [i, moment] of fc.sample(fc.nat(1000), { seed: 7, numRuns: kills, unbiased: true }).entries()) {
    const first = (i + 1) * size;
    await lab.store.apply(...bulkService(0, size, first));
    const agent = lab.spawnAgent(lab.nodeA);
    if (i % 2 === 0) {
      await sleep((startUpMs * moment) / 1000);
    } else {
      const deadline = performance.now() + 20_000 * slowdown;
      while (!has(first) && agent.running && performance.now() < deadline) await sleep(slowdown);
      await sleep((moment / 50) * Math.sqrt(slowdown));
    }
    await agent.stop("SIGKILL");
    if (has(first) && stored() !== size) midWrite++;
  }
  await lab.startAgent(lab.nodeA);
  const { requests, faults } = await stopTraffic();

  expect(faults).toEqual([]);
  expect(requests).toBeGreaterThan(kills * 32);
  expect(midWrite).toBeGreaterThanOrEqual(kills / 10);
  expect(stored()).toBe(size);
  await lab.delete(...bulkService(0, size));
}
