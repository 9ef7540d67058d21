import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { SECOND } from "../../src/clock.ts";
import { Outliers } from "../../src/features/failover/outliers.ts";
import { type Finding, planEjections } from "../../src/features/failover/plan.ts";
import { eventDelayMs } from "../../src/features/failover/reports.ts";
import { nodeAddressesRecord } from "../../src/model/node.ts";
import type { Backend } from "../../src/plan/plan.ts";

it("takes out the first to fail, up to half of each set and never all of it", () => {
  const member = fc.record({ inClusterSet: fc.boolean(), inLocalSet: fc.boolean(), fails: fc.boolean() });
  const property = fc.property(fc.array(member, { maxLength: 12 }), (members) => {
    const all = members.map((fields, port) => ({ ...fields, port }) as Backend & { fails: boolean });
    const failing = all.filter(({ fails }) => fails);
    const inSets = { cluster: all.filter((b) => b.inClusterSet), local: all.filter((b) => b.inLocalSet) };
    const findings = failing.map((backend): [Backend, Finding] => [
      backend,
      { cause: "silent", since: BigInt(backend.port), until: 99n, lasting: false },
    ]);
    const out = planEjections(findings.reverse(), {
      cluster: inSets.cluster.length,
      local: inSets.local.length,
    });
    for (const [set, from] of [
      [inSets.cluster, "fromClusterSet"],
      [inSets.local, "fromLocalSet"],
    ] as const) {
      const most = [0, 0, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6][set.length];
      expect(out.filter((one) => one[from]).map(({ backend }) => backend)).toEqual(
        set.filter(({ fails }) => fails).slice(0, most),
      );
    }
  });
  fc.assert(property, { seed: 18, numRuns: 500 });
});

describe("an outlier", () => {
  /** Fails at a time, and gives the seconds until a check that it passes would let it return. */
  function hold(outliers: Outliers, at: number): number {
    outliers.confirm("a", "silent", BigInt(at) * SECOND);
    let seconds = 0;
    const time = () => BigInt(at + seconds) * SECOND;
    while (outliers.due(time()).length === 0 || outliers.isHeld("a", time())) seconds++;
    return seconds;
  }

  it("stays out twice as long each time, up to a minute, and is forgiven after five", () => {
    const outliers = new Outliers();
    const holds = [0, 100, 200, 300, 400, 500, 600, 901].map((at) => {
      outliers.release("a");
      return hold(outliers, at);
    });
    expect(holds).toEqual([3, 6, 12, 24, 48, 60, 60, 3]);
  });

  it("is checked after 3 s however long it is held, and only a second failure makes its fault a lasting one", () => {
    const outliers = new Outliers();
    hold(outliers, 0);
    outliers.release("a");
    outliers.confirm("a", "silent", 10n * SECOND);
    expect([outliers.due(13n * SECOND), outliers.get("a")?.lasting]).toEqual([["a"], false]);
    outliers.confirm("a", "silent", 13n * SECOND);
    expect(outliers.get("a")?.lasting).toBe(true);
  });

  it("keeps its place, and does not lapse, while it waits for its check", () => {
    const outliers = new Outliers();
    for (const [at, key] of ["a", "b"].entries()) outliers.confirm(key, "refused", BigInt(at) * SECOND);
    expect([4n, 7n].map((at) => outliers.postpone("a", at * SECOND))).toEqual([false, true]);
    expect(outliers.due(7n * SECOND)).toEqual(["a", "b"]);
    outliers.expire(11n * SECOND);
    expect(outliers.due(11n * SECOND)).toEqual(["a"]);
  });

  it("is checked every 3 s while it fails, and lapses 5 s after a check was due", () => {
    const outliers = new Outliers();
    expect([0, 4, 8].map((at) => hold(outliers, at))).toEqual([3, 3, 3]);
    expect(outliers.get("a")).toMatchObject({ cause: "silent", since: 0n, until: 16n * SECOND });
    expect([15n, 16n].map((at) => outliers.expire(at * SECOND))).toEqual([false, true]);
  });
});

it("has 1,000 nodes send ten Events a second between them, and two nodes theirs at once", () => {
  expect([0, 0.5, 1].map((draw) => eventDelayMs(1000, draw))).toEqual([50_000, 100_000, 150_000]);
  expect(eventDelayMs(2, 1)).toBe(300);
});

it("knows a Node by its internal address first", () => {
  const addresses = [
    { type: "ExternalIP", address: "203.0.113.5" },
    { type: "InternalIP", address: "10.0.0.5" },
  ];
  expect(nodeAddressesRecord({ status: { addresses } }).addresses).toEqual(["10.0.0.5", "203.0.113.5"]);
});
