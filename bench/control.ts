/** How soon a proxy follows the API server, and what that costs. */
import { setTimeout as sleep } from "node:timers/promises";
import type { ApiServer } from "../test/lab/api/server.ts";
import type { ApiObject } from "../test/lab/objects/store.ts";
import { cpuMs, MEASURED, megabytes, nowMs, quiet } from "./cpus.ts";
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
import { type ProxyName, type Stand, withStand } from "./stand.ts";
import { spawnBare, startClient, type Tool } from "./tools.ts";

export interface Trial {
  readonly api: ApiServer;
  readonly services: number;
  readonly rounds: number;
  readonly record: Recorder;
}

const BARE = "bare Node";
const CHANGES = 6;

async function startWatch(stand: Stand, api: ApiServer): Promise<Tool> {
  const watch = spawnBare(stand.lab.nodeA, api, "watch", `${SWITCH.name}-0`);
  await watch.number();
  return watch;
}

async function runProxy(stand: Stand, name: ProxyName, { api, services, record }: Trial): Promise<void> {
  const candidate = at(name, services);
  record("start", candidate, await stand.start(name, api));
  for (const turn of range(CHANGES)) {
    // That is longer than kube-proxy's rate limit, too.
    await quiet();
    const { asked, served } = await stand.switchPod(api, turn + 1);
    record("change", candidate, served - asked);
  }
  record("memory", candidate, megabytes(stand.pid, "VmRSS"));
  record("peakMemory", candidate, megabytes(stand.pid, "VmHWM"));
  if (name === "Fairlead") record("mapMemory", candidate, await stand.mapMegabytes());
}

async function runBare(stand: Stand, { api, services, record }: Trial): Promise<void> {
  const candidate = at(BARE, services);
  await quiet();
  const started = nowMs();
  record("start", candidate, (await spawnBare(stand.lab.nodeA, api, "list").number()) - started);
  const watch = await startWatch(stand, api);
  for (const turn of range(CHANGES)) {
    await quiet();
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
      await withStand(trial.api, (stand) =>
        name === BARE ? runBare(stand, trial) : runProxy(stand, name, trial),
      );
    }
  }
}

/** The agent and a bare watch see the same changes, of which every tenth is timed. */
export function measureBusyChanges({ api, services, rounds, record }: Trial): Promise<void> {
  const [PER_SECOND, SECONDS, TIMED] = [200, 10, 10];
  return withStand(api, async (stand) => {
    await stand.start("Fairlead", api);
    const watch = await startWatch(stand, api);
    for (const round of range(rounds)) {
      progress("200 changes a second", round, rounds);
      await quiet();
      const delays = { Fairlead: [] as number[], [BARE]: [] as number[] };
      const timeOne = async (): Promise<void> => {
        const { asked, served } = await stand.switchPod(api, delays.Fairlead.length + 1);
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
  return withStand(api, async (stand) => {
    progress("One endpoint of 5,000");
    await api.apply(...wideService());
    await stand.start("Fairlead", api);
    const agent = stand.lab.agent(stand.lab.nodeA);
    const writes = async (): Promise<number> => (await agent.metrics()).get("fairlead_map_writes_total") ?? 0;
    for (const round of range(rounds)) {
      for (const [name, slice] of rotated(sizes, round)) {
        const written = await writes();
        await quiet();
        const before = cpuMs(stand.pid);
        for (const version of range(BATCH)) {
          await api.client.replace(slice(version + 1));
          // Each change gets a round of its own.
          await sleep(15);
        }
        record("changeCost", name, (cpuMs(stand.pid) - before) / BATCH);
        if ((await writes()) - written < 2 * BATCH) throw new Error(`The agent left out changes at ${name}.`);
      }
    }
    await api.delete(...wideService());
  });
}

/** Each sample covers one sync period, and so one audit of the maps. */
export function measureIdle({ api, services, rounds, record }: Trial): Promise<void> {
  const PERIOD_MS = 30_000;
  return withStand(api, async (stand) => {
    await stand.start("Fairlead", api);
    await sleep(PERIOD_MS / 2);
    for (const round of range(rounds)) {
      progress(`Idle at ${services} Services`, round, rounds);
      const before = cpuMs(stand.pid);
      await sleep(PERIOD_MS);
      record("idle", at("Fairlead", services), (100 * (cpuMs(stand.pid) - before)) / PERIOD_MS);
    }
  });
}

/** From when the port opens until all is programmed: on a fresh node, and over an earlier run's maps. */
export async function measureHealth({ api, services, rounds, record }: Trial): Promise<void> {
  progress(`Health checks at ${services} Services`);
  for (const _ of range(rounds)) {
    await withStand(api, async (stand) => {
      const checker = await startClient(stand.lab.nodeA);
      for (const name of ["first start", "restart"]) {
        const longest = checker.tell("http", 10, 10256, "127.0.0.1").number();
        stand.lab.spawnAgent(stand.lab.nodeA, { wrapper: MEASURED });
        record("health", at(name, services), await longest);
        const agent = stand.lab.agent(stand.lab.nodeA);
        record("syncedMemory", at(name, services), megabytes(agent.process.child.pid ?? 0, "VmHWM"));
        await agent.stop();
      }
    });
  }
}
