import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, it } from "vitest";
import { buildMaglevTable, MAGLEV_SIZE } from "../../src/features/algorithms/maglev.ts";
import { finish } from "../../src/time-slices.ts";

const backends = (minLength: number, maxLength: number) =>
  fc
    .uniqueArray(fc.integer({ min: 0, max: 65535 }), { minLength, maxLength, size: "max" })
    .map((hosts) => hosts.map((host) => `10.244.${host >> 8}.${host & 255}:8080`));

const tableOf = (ids: readonly string[]) => Array.from(finish(buildMaglevTable(ids)), (index) => ids[index]);

it("is the same in whatever order the backends come", () => {
  const twoOrders = backends(2, 50).chain((ids) =>
    fc.tuple(fc.constant(ids), fc.shuffledSubarray(ids, { minLength: ids.length })),
  );
  const property = fc.property(twoOrders, ([a, b]) => tableOf(a).join() === tableOf(b).join());
  fc.assert(property, { seed: 17, numRuns: 20 });
});

it("gives each of up to 1,000 backends a share within 5% of even", () => {
  const property = fc.property(fc.oneof(backends(2, 1000), backends(990, 1000)), (ids) => {
    const shares = ids.map(() => 0);
    for (const index of finish(buildMaglevTable(ids))) shares[index] = (shares[index] as number) + 1;
    const worst = Math.max(...shares.map((share) => Math.abs((share * ids.length) / MAGLEV_SIZE - 1)));
    expect(worst).toBeLessThan(0.05);
  });
  fc.assert(property, { seed: 17, numRuns: 30 });
});

it("moves under 3% of the other clients when one of 100 backends goes", () => {
  const property = fc.property(backends(100, 100), fc.nat(99), (ids, gone) => {
    const [before, after] = [tableOf(ids), tableOf(ids.filter((_, index) => index !== gone))];
    const others = [...before.keys()].filter((entry) => before[entry] !== ids[gone]);
    expect(others.filter((entry) => before[entry] !== after[entry]).length / others.length).toBeLessThan(
      0.03,
    );
  });
  fc.assert(property, { seed: 17, numRuns: 30 });
});

it("is the table that nodes of other releases build", () => {
  const table = tableOf(["10.244.1.2:8080", "10.244.2.2:8080", "[fd00::1]:53"]);
  expect(createHash("sha256").update(table.join()).digest("hex").slice(0, 16)).toBe("8269c18a51183a65");
});

it("is built in many short steps", () => {
  expect([...buildMaglevTable(["10.244.1.2:8080", "10.244.2.2:8080"])].length).toBeGreaterThan(20);
});
