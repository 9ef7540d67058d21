/**
 * Services whose ports multiply their lists into more than a node can hold.
 * @module-tag ci
 */
import { describe, expect, it } from "vitest";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { serviceObject } from "../lab/objects/build.ts";
import { LARGE_CLUSTER_IP, largeService } from "../lab/objects/bulk.ts";

describe("an agent with a heap of 128 MB", () => {
  const lab = useLab({ agents: false });
  const start = () => lab.startAgent(lab.nodeA, { env: { NODE_OPTIONS: "--max-old-space-size=128" } });
  const stored = () =>
    [...tablesOf(lab.nodeA).frontends.entries()].filter(([{ addr }]) => addr === LARGE_CLUSTER_IP).length;

  it.each([
    ["100000 frontends", { ports: 3000, externalIPs: 3000 }],
    ["250000 backends", { ports: 3000, endpoints: 3000 }],
    ["250000 source ranges", { ports: 3000, sourceRanges: 3000 }],
    ["10000 source ranges", { sourceRanges: 10_001 }],
    ["10000 externalIPs", { externalIPs: 10_001 }],
  ])("refuses more than %s, keeps the last good state, and serves the others", async (limit, size) => {
    const first = await start();
    await lab.apply(...largeService({ ports: 2, endpoints: 1 }));
    await lab.apply(...largeService(size));
    expect(await first.logged(/ServiceTooLarge/)).toMatchObject({ msg: expect.stringContaining(limit) });
    const web = await lab.service({ backends: [lab.podOnB] });
    expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
    expect(stored()).toBe(2);

    const owner = () => {
      const { frontends, names } = tablesOf(lab.nodeA);
      const key = { addr: LARGE_CLUSTER_IP, port: 1, protocol: "tcp", match: "address" } as const;
      return names.get(frontends.get(key)?.service ?? 0)?.name;
    };
    await lab.apply(serviceObject("rival", { externalIPs: [LARGE_CLUSTER_IP], ports: [{ port: 1 }] }));
    await first.stop();
    const second = await start();
    await second.idle();
    expect([stored(), owner()]).toEqual([2, "large"]);
    await lab.delete(serviceObject("rival", {}), ...largeService(size));
    expect(stored()).toBe(0);
    await second.stop();
  });
});

describe("an agent", () => {
  const lab = useLab({ agents: false });

  it.each([
    { ports: 1, endpoints: 10_000 },
    { ports: 100, endpoints: 1000 },
    { ports: 10_000, endpoints: 1 },
  ])("serves $ports ports with $endpoints endpoints", async (size) => {
    await lab.store.apply(...largeService(size));
    const agent = await lab.startAgent(lab.nodeA);
    await agent.idle();
    const counts = [...tablesOf(lab.nodeA).services.entries()].map(([, entry]) => entry.clusterCount);
    expect(counts).toEqual(Array(size.ports).fill(size.endpoints));
    expect(agent.complaints).toEqual([]);
    await agent.stop();
    await lab.store.delete(...largeService(size));
  });
});
