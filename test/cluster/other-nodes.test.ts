/** Features that need other Nodes watch only what they need. */
import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { ApiObject } from "../lab/objects/store.ts";

const range = (length: number) => Array.from({ length }, (_, i) => i);

/** As a kubelet reports it, with the 50 images that it lists by default. */
function fullNode(i: number, heartbeat = "2026-01-01T00:00:00Z"): ApiObject {
  const image = (n: number) => ({
    names: [
      `registry.example/team/image-${n}@sha256:${"0".repeat(64)}`,
      `registry.example/team/image-${n}:v1.2.3`,
    ],
    sizeBytes: 123_456_789,
  });
  const conditions = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"].map((type) => ({
    type,
    status: "False",
    lastHeartbeatTime: heartbeat,
  }));
  const addresses = [{ type: "InternalIP", address: `10.200.${i >> 8}.${i & 255}` }];
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name: `other-${i}` },
    status: { addresses, conditions, images: range(50).map(image) },
  };
}

describe.each([
  { nodes: 300, tags: ["ci"] },
  { nodes: 5000, tags: ["long"] },
])("with $nodes Nodes", ({ nodes, tags }) => {
  const store = useApiServer();
  const lab = useLab({ store, cni: "routed", agents: false });

  it("failover reads a small part of each, and port ranges all only if they must", {
    tags,
    timeout: 300_000,
  }, async () => {
    const queue = range(nodes).values();
    await Promise.all(
      range(8).map(async () => {
        for (const i of queue) await store.client.create(fullNode(i));
      }),
    );
    const agent = await lab.startAgent(lab.nodeA);
    const lists = () =>
      agent.logs.filter(({ resource, count }) => resource === "nodes" && Number(count) > nodes);
    const read = async () => ({
      bytes: Number(
        JSON.parse(await lab.nodeA.run("ip", "-j", "-s", "link", "show", "eth0"))[0].stats64.rx.bytes,
      ),
      peakKb: Number(
        /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${agent.process.child.pid}/status`, "utf8"))?.[1],
      ),
    });
    const backends = [lab.podOnA, lab.podOnB];
    const ranges = { "fairlead/port-ranges": "7000-7010" };
    await lab.service({ backends, annotations: ranges });
    const before = await read();
    const costOf = async (options: object, listsAfter: number) => {
      const { bytes } = await read();
      await lab.service({ backends, ...options });
      await expect.poll(() => lists().length, { timeout: 60_000 }).toBe(listsAfter);
      const after = await read();
      return {
        bytesPerNode: (after.bytes - bytes) / nodes,
        megabytes: (after.peakKb - before.peakKb) / 1000,
      };
    };

    const failover = await costOf({ annotations: { "fairlead/failover": "true" } }, 1);
    const both = await costOf({ annotations: ranges, externalIPs: true }, 2);
    console.log({ nodes, failover, both });
    expect(failover.bytesPerNode).toBeLessThan(both.bytesPerNode / 20);
    expect(both.megabytes).toBeLessThan(50);
    expect(agent.complaints).toEqual([]);
  });
});
