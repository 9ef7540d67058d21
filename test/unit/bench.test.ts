import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { pairedRatio } from "../../bench/ratios.ts";
import { docsOf, inProject, RESULTS } from "../../bench/report.ts";
import { quantile } from "../../bench/samples.ts";
import { holds, verdicts } from "../../bench/targets.ts";

it("interpolates quantiles, in numeric order", () => {
  expect([0, 0.25, 0.5, 1].map((share) => quantile([100, 9, 20, 1], share))).toEqual([1, 7, 14.5, 100]);
});

it("compares the samples of one round with each other", () => {
  expect(pairedRatio([2, 30, 4], [1, 15, 8])).toBe(2);
});

it("holds Fairlead against its rival, whichever way a measure points, and only where it was measured", () => {
  const onOneNode = (ours: number, nftables: number) => ({
    "Fairlead with the fast path: one node": [ours],
    "nftables: one node": [nftables],
  });
  const found = verdicts({
    throughput: { "Fairlead: one node": [10], "nftables: one node": [20] },
    udp: onOneNode(10, 20),
    change: { "Fairlead, 2,000": [10], "nftables, 2,000": [700], "iptables, 2,000": [240] },
  });
  expect(found.map((each) => [each.what.split(/[:,]/)[0], each.value, holds(each)])).toEqual([
    ["UDP round trip", 2, true],
    ["TCP throughput", 0.5, false],
    ["Endpoint change", 24, false],
  ]);
});

it("has the docs show the figures of the recorded run", () => {
  const read = (path: string) => readFileSync(inProject(path), "utf8");
  const docs = docsOf(JSON.parse(read(RESULTS)));
  expect(Object.keys(docs)).toHaveLength(5);
  for (const [path, content] of Object.entries(docs)) expect(read(path), path).toBe(content);
});
