import { EventEmitter } from "node:events";
import type { Logger } from "pino";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import type { Context } from "../../src/agent/context.ts";
import type { Controller } from "../../src/agent/controller.ts";
import { Health } from "../../src/agent/health.ts";
import { leaseController } from "../../src/agent/lease.ts";
import { WorkQueue } from "../../src/agent/queue.ts";
import { Fault } from "../../src/fault.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const pass = (ms: number) => vi.advanceTimersByTimeAsync(ms);

function start(...controllers: Controller[]) {
  const [health, errors, stop] = [new Health(60_000), [] as string[], new AbortController()];
  const log = { error: (line: string) => errors.push(line) } as unknown as Logger;
  const queue = new WorkQueue({ periodMs: 30_000, health, log, afterRun: () => {} });
  for (const controller of controllers) queue.add(controller);
  const ended = queue.run(stop.signal).then(() => "stopped", String);
  return { queue, health, errors, stop, ended };
}

/** Notes the second in which each run begins. */
function timed(reconcile: NonNullable<Controller["reconcile"]>, fields: Partial<Controller> = {}) {
  const [began, seconds] = [performance.now(), [] as number[]];
  const noted = (isRetry: boolean) => {
    seconds.push(Math.round((performance.now() - began) / 1000));
    return reconcile(isRetry);
  };
  return { name: "timed", ...fields, seconds, reconcile: noted };
}

it("runs a controller at the start, when it asks, and once in each period", async () => {
  const waits = [2000, Infinity];
  const controller = timed(() => ({ againInMs: waits.shift() ?? Infinity }));
  start(controller);
  await pass(65_000);
  expect(controller.seconds).toEqual([0, 2, 32, 62]);
});

it("never runs one twice at once, loses no request, and holds up no other", async () => {
  const [slow, quick] = [timed(() => pause(5000).then(() => ({}))), timed(() => ({}))];
  const { queue } = start(slow, quick);
  await pass(1000);
  for (const controller of [slow, slow, quick, quick]) queue.enqueue(controller);
  await pass(20_000);
  expect([slow.seconds, quick.seconds]).toEqual([
    [0, 5],
    [0, 1],
  ]);
});

it("retries after an error, logs it once, and counts it", async () => {
  let failures = 3;
  const controller = timed(() => (failures-- > 0 ? Promise.reject(new Error("no room.")) : {}), {
    errorMeans: "It fails",
  });
  const { queue, errors } = start(controller);
  await pass(10_000);
  expect(controller.seconds).toEqual([0, 0, 1, 2]);
  expect(errors).toEqual(["It fails: no room. It will be tried again."]);
  expect(queue.stats).toMatchObject([["timed", { runs: 4, failures: 3 }]]);
});

it("rests a controller whose runs are long, whoever asks for it", async () => {
  const controller = timed(() => pause(1000).then(() => ({ againInMs: 0 })), { maxLoad: 0.1 });
  start(controller);
  await pass(25_000);
  expect(controller.seconds).toEqual([0, 11, 22]);
});

it("counts the node as synced only once no vital controller fails", async () => {
  let down = true;
  const node = timed(() => (down ? Promise.reject(new Error("down")) : {}), {
    vital: true,
    runsFirst: true,
    errorMeans: "x",
  });
  const { health } = start(
    timed(() => ({ synced: "fully" })),
    node,
  );
  await pass(5000);
  expect(health.programmed).toBe(false);
  down = false;
  await pass(2000);
  expect(health.healthy).toBe(true);
});

it.each<[Partial<Controller>, Error]>([
  [{}, new Error("a bug")],
  [{ vital: true, errorMeans: "x" }, new Fault("no nftables")],
])("ends with an error of a controller with %j", async (fields, error) => {
  const { ended } = start(timed(() => Promise.reject(error), fields));
  await pass(10);
  expect(await ended).toBe(String(error));
});

it("adopts first, and stops each controller after its last run", async () => {
  const steps: string[] = [];
  const step = (name: string) => () => void steps.push(name);
  const { stop, ended } = start(
    {
      name: "a",
      reconcile: () =>
        pause(1000)
          .then(step("a ran"))
          .then(() => ({})),
      stop: step("a stopped"),
    },
    {
      name: "b",
      adopt: step("b adopted"),
      runsFirst: true,
      reconcile: () =>
        pause(2000)
          .then(step("b ran"))
          .then(() => ({})),
    },
  );
  await pass(2500);
  stop.abort();
  await pass(60_000);
  expect([await ended, steps]).toEqual(["stopped", ["b adopted", "b ran", "a ran", "a stopped"]]);
});

it("renews the lease only after a sync", async () => {
  const [events, renew] = [new EventEmitter(), vi.fn()];
  const enqueue = (controller: Controller) => queue.enqueue(controller);
  const { queue, health } = start(
    leaseController({ datapath: { lease: { renew } }, events, enqueue } as unknown as Context),
  );
  health.updated();
  await pass(100_000);
  expect(renew).toHaveBeenCalledTimes(0);
  for (const ms of [100, 5000, 100_000]) await pass(events.emit("synced") ? ms : 0);
  expect(renew).toHaveBeenCalledTimes(2);
});
