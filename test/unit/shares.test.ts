/** The arithmetic of uneven shares, and the annotations that ask for them. */
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { scaleDown, weightedWrites } from "../../src/datapath/maps/slots.ts";
import { withFailures } from "../../src/features/failover/zones.ts";
import { withSlowStart } from "../../src/features/slow-start/plan.ts";
import { readSplit, showSplit } from "../../src/features/split/annotation.ts";
import { readDuration } from "../../src/plan/annotations.ts";
import { positions } from "../../src/plan/apportion.ts";
import type { Backend, PortPlan } from "../../src/plan/plan.ts";
import { shareOut } from "../../src/plan/shares.ts";

const READY = { state: "ready", inClusterSet: true, inLocalSet: false };
const backendsOf = (ids: Record<string, object>) =>
  new Map(Object.entries(ids).map(([id, fields]) => [id, { ...READY, ...fields } as Backend]));
const portOf = (ids: Record<string, object>) =>
  ({ frontends: [], backends: backendsOf(ids) }) as unknown as PortPlan;
const withPools = (...pools: [number, Record<string, object>][]): PortPlan => ({
  ...portOf(Object.assign({}, ...pools.map(([, ids]) => ids))),
  pools: pools.map(([weight, ids]) => ({ weight, backends: backendsOf(ids) })),
});

function percentsOf(port: PortPlan): Record<string, number> | "even" {
  const slots = shareOut([port])[0]?.slots?.cluster;
  const sum = [...(slots?.values() ?? [])].reduce((a, b) => a + b, 0);
  return slots ? Object.fromEntries([...slots].map(([id, count]) => [id, (100 * count) / sum])) : "even";
}

describe("slots", () => {
  it("are within a quarter of a point of each pool's weight", () => {
    const pool = fc.tuple(fc.integer({ min: 1, max: 1_000_000 }), fc.integer({ min: 1, max: 60 }));
    const property = fc.property(fc.array(pool, { minLength: 2, maxLength: 16 }), (pools) => {
      const ids = (n: number, size: number) => Array.from({ length: size }, (_, i) => `${n} ${i}`);
      const percents = percentsOf(
        withPools(
          ...pools.map(([weight, size], n): [number, Record<string, object>] => [
            weight,
            Object.fromEntries(ids(n, size).map((id) => [id, {}])),
          ]),
        ),
      ) as Record<string, number>;
      const sum = pools.reduce((total, [weight]) => total + weight, 0);
      for (const [n, [weight, size]] of pools.entries()) {
        const got = ids(n, size).reduce((total, id) => total + (percents[id] ?? 0), 0);
        expect(Math.abs(got - (100 * weight) / sum)).toBeLessThan(0.25);
      }
    });
    fc.assert(property, { seed: 33, numRuns: 100 });
  });

  it("add up for a pod of two pools", () => {
    expect(percentsOf(withPools([80, { a: {}, b: {} }], [20, { b: {} }]))).toEqual({ a: 40, b: 60 });
  });

  it("are reached from any others by the fewest writes", () => {
    const id = fc.constantFrom("a", "b", "c", "d");
    const property = fc.property(fc.array(id), fc.array(id, { minLength: 1 }), (slots, after) => {
      const wanted = new Map([...positions(after)].map(([each, at]) => [each, at.length]));
      const { count, writes } = weightedWrites(slots, wanted, new Set(after));
      const held = positions(slots.slice(0, count));
      const staying = [...wanted].reduce(
        (sum, [each, n]) => sum + Math.min(n, held.get(each)?.length ?? 0),
        0,
      );
      const result: (string | undefined)[] = [...slots];
      for (const [slot, each] of writes) result[slot] = each;
      expect([result.slice(0, count).sort(), writes.length]).toEqual([after.toSorted(), count - staying]);
    });
    fc.assert(property, { seed: 33, numRuns: 300 });
  });

  it.each([
    [1, 1],
    [10, 6],
    [50, 32],
  ])("give a canary of %i percent %i of the node's 64, however many pods it has", (percent, wanted) => {
    const slots = Array.from({ length: 2000 }, (_, i) =>
      i < 20 * percent ? `canary ${i % 20}` : `old ${i % 3}`,
    );
    const ofNode = scaleDown(slots, 64, (id) => Number(id.startsWith("canary")), 5);
    expect([ofNode.length, ofNode.filter((id) => id.startsWith("canary")).length]).toEqual([64, wanted]);
  });
});

describe("slow start", () => {
  const ramp = (stored: Record<string, object> | undefined, now = 1000, isFirstView = false) => ({
    now,
    duration: 600,
    stored: stored && backendsOf(stored),
    isFirstView,
  });
  const two = portOf({ old: { pod: 1 }, new: { pod: 2 } });

  it.each([
    ["is new", ramp({ old: {} }), 5],
    ["was not ready", ramp({ old: {}, new: { state: "down" } }), 5],
    ["has an old pod's address", ramp({ old: {}, new: { pod: 3 } }), 5],
    ["is half way", ramp({ old: {}, new: { joined: 700 } }), 25],
    ["was half way before a restart", ramp({ old: {}, new: { joined: 700 } }, 1000, true), 25],
    ["is nearly warm", ramp({ old: {}, new: { joined: 401 } }), 45],
  ])("cuts the share of a backend that %s", (_, given, percent) => {
    expect(percentsOf(withSlowStart(two, given).port)).toEqual({ old: 100 - percent, new: percent });
  });

  it.each([
    ["the time is over", ramp({ old: {}, new: { joined: 400 } })],
    ["the node is new", ramp(undefined)],
    ["a backend came while no agent ran", ramp({ old: {} }, 1000, true)],
    ["all are new", ramp({ old: { joined: 800 } })],
  ])("shares evenly if %s", (_, given) => {
    expect(percentsOf(withSlowStart(two, given).port)).toBe("even");
  });

  it("leaves a pool's weight as it is", () => {
    const port = withPools([50, { old: {} }], [50, { new: {} }]);
    expect(percentsOf(withSlowStart(port, ramp({ old: {} })).port)).toEqual({ old: 50, new: 50 });
  });
});

describe("failures", () => {
  const failed = (...ids: string[]) => ({
    failing: new Set(ids),
    ejected: { cluster: new Set(ids), local: new Set<string>() },
  });
  const far = { inClusterSet: false };

  it("leave an ejected pod's share in its pool, while that has another", () => {
    const port = withPools([90, { a: {}, b: {} }], [10, { c: {} }]);
    expect(percentsOf(withFailures(port, failed("a")))).toEqual({ b: 90, c: 10 });
    expect(percentsOf(withFailures(port, failed("a", "b")))).toEqual({ c: 100 });
  });

  it("give away the share of a pool that has failed, though the limit leaves one of its pods in", () => {
    const port = withPools([90, { a: {}, b: {}, c: {} }], [10, { d: {} }]);
    const failures = { ...failed("a", "b"), failing: new Set("abc") };
    expect(percentsOf(withFailures(port, failures))).toEqual({ d: 100 });
    expect(percentsOf(withFailures(port, { ...failures, failing: new Set("abcd") }))).toEqual({
      c: 90,
      d: 10,
    });
  });

  it("lead out of a zone only once all its backends have failed", () => {
    const port = portOf({ a: {}, b: {}, c: far, d: far });
    expect(percentsOf(withFailures(port, failed("a")))).toEqual({ b: 100 });
    expect(percentsOf(withFailures(port, failed("a", "b")))).toEqual({ c: 50, d: 50 });
  });
});

describe("the annotations", () => {
  it.each(["a=90, b-2=10", " a = 90 ,\r\n b-2\u00a0=\t010,\n", "\ufeffa=90 b-2=10"])(
    "read the split %j",
    (text) => {
      expect(showSplit(readSplit(text) as Map<string, number>)).toBe("a=90, b-2=10");
    },
  );

  it.each([
    ["", "it is empty"],
    ["a=0,b=0", "every weight is 0"],
    ["a=1,a=2", "it names a twice"],
    ["a=90%", '"a=90%" is not a Service of this namespace with a whole weight'],
    ["other/a=1", '"other/a=1" is not a Service of this namespace'],
    ["a=-1", "a whole weight"],
    ["a=1000001", "the weight of a is over 1000000"],
    ["a=1\u001b[2J", "a=1\\u001b[2J"],
    [Array.from({ length: 17 }, (_, i) => `t${i}=1`).join(), "more than 16 targets"],
    [" ".repeat(200_000), "more than 4096 characters"],
    [{ a: 1 }, "a mapping is not text"],
  ])("refuse split %#", (text, why) => {
    expect(readSplit(text)).toContain(why);
  });

  it("read durations", () => {
    expect(["1m30s", " 500ms\n", "0", 60, "-1s", "25h"].map(readDuration)).toEqual([
      90_000,
      500,
      0,
      "60 is not a duration, such as 30s or 5m",
      '"-1s" is not a duration, such as 30s or 5m',
      '"25h" is longer than 24h, which is the limit',
    ]);
  });
});
