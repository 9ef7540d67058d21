/** How soon a proxy follows the API server, and what that costs. */
import { setTimeout as sleep } from "node:timers/promises";
import type { ApiServer } from "../test/lab/api/server.ts";
import type { ApiObject } from "../test/lab/objects/store.ts";
import { cpuMs, MEASURED, megabytes, nowMs, untilIdle } from "./cpus.ts";
import {
  ENDPOINTS,
  POD_A,
  POD_B,
  plainSlice,
  range,
  SWITCH,
  switchSlice,
  WIDE_ENDPOINTS,
  wideService,
  wideSlice,
} from "./objects.ts";
import { progress } from "./progress.ts";
import { at, quantile, type Recorder, rotated } from "./samples.ts";
import { type ProxyName, type Testbed, withTestbed } from "./testbed.ts";
import { spawnBare, startClient, type Tool } from "./tools.ts";

export interface Trial {
  readonly api: ApiServer;
  readonly services: number;
  readonly rounds: number;
  readonly record: Recorder;
}

const BARE = "bare Node";
const CHANGES = 6;

async function startWatch(testbed: Testbed, api: ApiServer): Promise<Tool> {
  const watch = spawnBare(testbed.lab.nodeA, api, "watch", `${SWITCH.name}-0`);
  await watch.number();
  return watch;
}

async function runProxy(testbed: Testbed, name: ProxyName, { api, services, record }: Trial): Promise<void> {
  const candidate = at(name, services);
  record("start", candidate, await testbed.start(name, api));
  for (const turn of range(CHANGES)) {
    // That is longer than kube-proxy's rate limit, too.
    await untilIdle();
    const { asked, served } = await testbed.switchPod(api, turn + 1);
    record("change", candidate, served - asked);
  }
  record("memory", candidate, megabytes(testbed.pid, "VmRSS"));
  record("peakMemory", candidate, megabytes(testbed.pid, "VmHWM"));
  if (name !== "Fairlead") return;
  record("mapMemory", candidate, await testbed.mapMegabytes());
  record("repair", candidate, await testbed.flushRuleset());
}

async function runBare(testbed: Testbed, { api, services, record }: Trial): Promise<void> {
  const candidate = at(BARE, services);
  await untilIdle();
  const started = nowMs();
  record("start", candidate, (await spawnBare(testbed.lab.nodeA, api, "list").number()) - started);
  const watch = await startWatch(testbed, api);
  for (const turn of range(CHANGES)) {
    await untilIdle();
    const asked = nowMs();
    await api.client.replace(switchSlice(turn % 2 === 0 ? POD_B : POD_A));
    record("change", candidate, (await watch.number()) - asked);
  }
  record("memory", candidate, megabytes(watch.process.child.pid ?? 0, "VmRSS"));
}

/** Each start is on a fresh node. */
export async function measureStarts(trial: Trial, proxies: readonly ProxyName[]): Promise<void> {
  for (const round of range(trial.rounds)) {
    progress(`Starts and changes at ${trial.services} Services`, round, trial.rounds);
    for (const name of rotated([...proxies, BARE] as const, round)) {
      await withTestbed(trial.api, (testbed) =>
        name === BARE ? runBare(testbed, trial) : runProxy(testbed, name, trial),
      );
    }
  }
}

/** The agent and a bare watch see the same changes, of which every tenth is timed. */
export function measureBusyChanges({ api, services, rounds, record }: Trial): Promise<void> {
  const [PER_SECOND, SECONDS, TIMED] = [200, 10, 10];
  return withTestbed(api, async (testbed) => {
    await testbed.start("Fairlead", api);
    const watch = await startWatch(testbed, api);
    for (const round of range(rounds)) {
      progress("200 changes a second", round, rounds);
      await untilIdle();
      const delays = { Fairlead: [] as number[], [BARE]: [] as number[] };
      const timeOne = async (): Promise<void> => {
        const { asked, served } = await testbed.switchPod(api, delays.Fairlead.length + 1);
        delays.Fairlead.push(served - asked);
        delays[BARE].push((await watch.number()) - asked);
      };
      const started = nowMs();
      const writes: Promise<void>[] = [];
      let timed = Promise.resolve();
      for (const i of range(PER_SECOND * SECONDS)) {
        await sleep(Math.max(0, started + (i * 1000) / PER_SECOND - nowMs()));
        if (i % TIMED === 0) timed = timed.then(timeOne);
        else writes.push(api.client.replace(plainSlice(i % 50, Math.floor(i / 50) + 1)));
      }
      await Promise.all([timed, ...writes]);
      record("busyRate", at("Fairlead", services), (PER_SECOND * SECONDS * 1000) / (nowMs() - started));
      for (const [name, each] of Object.entries(delays))
        record("busyChange", at(name, services), quantile(each, 0.99));
    }
  });
}

export function measureChangeCost({ api, rounds, record }: Trial): Promise<void> {
  const BATCH = 100;
  const sizes: [string, (version: number) => ApiObject][] = [
    [at("endpoints", ENDPOINTS), (version) => plainSlice(0, version)],
    [at("endpoints", WIDE_ENDPOINTS), (version) => wideSlice(7, version)],
  ];
  return withTestbed(api, async (testbed) => {
    progress("One endpoint of 5,000");
    await api.apply(...wideService());
    await testbed.start("Fairlead", api);
    const agent = testbed.lab.agent(testbed.lab.nodeA);
    const writes = async (): Promise<number> => (await agent.metrics()).get("fairlead_map_writes_total") ?? 0;
    for (const round of range(rounds)) {
      for (const [name, slice] of rotated(sizes, round)) {
        const written = await writes();
        await untilIdle();
        const before = cpuMs(testbed.pid);
        for (const version of range(BATCH)) {
          await api.client.replace(slice(version + 1));
          // Each change gets a round of its own.
          await sleep(15);
        }
        record("changeCost", name, (cpuMs(testbed.pid) - before) / BATCH);
        if ((await writes()) - written < 2 * BATCH) throw new Error(`The agent left out changes at ${name}.`);
      }
    }
    await api.delete(...wideService());
  });
}

/** Each sample covers one sync period, and so one audit of the maps. */
export function measureIdle({ api, services, rounds, record }: Trial): Promise<void> {
  const PERIOD_MS = 30_000;
  return withTestbed(api, async (testbed) => {
    await testbed.start("Fairlead", api);
    await sleep(PERIOD_MS / 2);
    for (const round of range(rounds)) {
      progress(`Idle at ${services} Services`, round, rounds);
      const before = cpuMs(testbed.pid);
      await sleep(PERIOD_MS);
      record("idle", at("Fairlead", services), (100 * (cpuMs(testbed.pid) - before)) / PERIOD_MS);
    }
  });
}

/** From when the port opens until all is programmed: on a fresh node, and over an earlier run's maps. */
export async function measureHealth({ api, services, rounds, record }: Trial): Promise<void> {
  progress(`Health checks at ${services} Services`);
  for (const _ of range(rounds)) {
    await withTestbed(api, async (testbed) => {
      const checker = await startClient(testbed.lab.nodeA);
      for (const name of ["first start", "restart"]) {
        const longest = checker.tell("http", 10, 10256, "127.0.0.1").number();
        testbed.lab.spawnAgent(testbed.lab.nodeA, { wrapper: MEASURED });
        record("health", at(name, services), await longest);
        const agent = testbed.lab.agent(testbed.lab.nodeA);
        record("syncedMemory", at(name, services), megabytes(agent.process.child.pid ?? 0, "VmHWM"));
        await agent.stop();
      }
    });
  }
}
