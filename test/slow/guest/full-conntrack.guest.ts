/** conntrack's size belongs to the whole machine, so guest.test.ts gives this a guest with a small table. */
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import {
  addIptablesRules,
  dialledBy,
  dialsOf,
  publish,
  throughNodeA,
  unserved,
} from "../../cluster/node-rules/support.ts";
import { Cluster } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { holdConnections, loadService } from "../../lab/load/load.ts";

describe.each(families)("a full conntrack table, $name", { tags: ["long", "full-conntrack"] }, (family) => {
  const cluster = use(() => Cluster.start({ cni: "routed" }));

  it("serves all others once the client that filled it is blocked, and its entries are deleted", async () => {
    const { lab } = cluster;
    const { nodeA, outside } = lab;
    const size = Number(readFileSync("/proc/sys/net/netfilter/nf_conntrack_max", "utf8"));
    expect(size).toBeLessThanOrEqual(1000);
    const published = await publish(cluster);
    const { nodePort } = await loadService(lab, "holder", lab.podOnA, family);

    const { open } = await holdConnections(outside, nodePort, 2 * size, 5000);
    expect(open).toBeGreaterThan(size / 2);
    expect(open).toBeLessThanOrEqual(size);

    await addIptablesRules(nodeA, "raw", (each) => [`PREROUTING -s ${outside.address(each)} -j DROP`]);
    await nodeA.run("conntrack", "--delete", "--orig-src", outside.address(family));
    const others = [...throughNodeA("pod", "node"), ...dialledBy(lab.router, throughNodeA("outside"))];
    expect(await unserved(dialsOf(cluster, published, others))).toEqual([]);
  });
});
