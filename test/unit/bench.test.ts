import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { docsOf, inProject, RESULTS } from "../../bench/report.ts";
import { quantile } from "../../bench/samples.ts";
import { holds, pairedRatio, verdicts } from "../../bench/targets.ts";

it("interpolates quantiles, in numeric order", () => {
  expect([0, 0.25, 0.5, 1].map((share) => quantile([100, 9, 20, 1], share))).toEqual([1, 7, 14.5, 100]);
});

it("compares the samples of one round with each other", () => {
  expect(pairedRatio([2, 30, 4], [1, 15, 8])).toBe(2);
});

it("holds Fairlead against the faster mode, whichever way a measure points, and only where it was measured", () => {
  const rivals = (ours: number, nftables: number, iptables: number) => ({
    "Fairlead, 2,000": [ours],
    "nftables, 2,000": [nftables],
    "iptables, 2,000": [iptables],
  });
  const found = verdicts({
    throughput: rivals(10, 8, 20),
    udp: rivals(10, 20, 40),
    change: rivals(10, 700, 240),
  });
  expect(found.map((each) => [each.what.split(":")[0], each.value, holds(each)])).toEqual([
    ["TCP transfer", 2, false],
    ["UDP round trip", 0.5, true],
    ["Endpoint change", 24, false],
  ]);
});

it("has the docs show the figures of the recorded run", () => {
  const read = (path: string) => readFileSync(inProject(path), "utf8");
  const docs = docsOf(JSON.parse(read(RESULTS)));
  expect(Object.keys(docs)).toHaveLength(4);
  for (const [path, content] of Object.entries(docs)) expect(read(path), path).toBe(content);
});
