import { describe, expect, it } from "vitest";
import {
  countEjected,
  cutOff,
  dialUntilEjected,
  dialWhile,
  ejectedOn,
  serviceOn,
} from "../kernel/failover/support.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { nodeObject } from "../lab/objects/build.ts";
import { until } from "../lab/wait.ts";

describe("failover with an API server", { tags: ["ci"] }, () => {
  const store = useApiServer();
  const lab = useLab({ store, ipv6: false, agents: { flags: ["--failover"] } });
  type Event = { message: string; involvedObject: { kind: string; name: string } };
  const events = async (reason: string) =>
    (await store.client.get<{ items: Event[] }>(`/api/v1/events?fieldSelector=reason=${reason}`)).items;

  it("makes one Event of a backend that both nodes take out", async () => {
    const { web, port, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB]);
    await lab.podOnA.serve(port);
    const bothKnow = () =>
      until("both nodes", () => lab.nodes.every((node) => countEjected(node, web) === 1));
    await Promise.all(lab.nodes.map((node) => dialWhile(() => dial(node), 20, bothKnow)));
    await until("the Event", async () => (await events("BackendEjected")).length > 0);
    expect(await events("BackendEjected")).toMatchObject([
      {
        involvedObject: { kind: "Service", name: web.name },
        message: expect.stringContaining(`:${port}/tcp out, since it refuses`),
      },
    ]);
    await web.delete();
  });

  it("tells of a dead node on its Node", async () => {
    // Its address then comes by the watch.
    await store.delete(nodeObject(lab.nodeB));
    await store.apply(nodeObject(lab.nodeB));
    const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    const mend = await cutOff(lab, lab.nodeB);
    await dialUntilEjected(lab, web, () => dial(lab.client));
    await until("the Event", async () => (await events("NodeEjected")).length > 0);
    expect(await events("NodeEjected")).toMatchObject([{ involvedObject: { kind: "Node", name: "node-b" } }]);
    await mend();
    await until("its return", () => countEjected(lab.nodeA, web) === 0);
  });

  it("finds a dead node while the API server is away", async () => {
    const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    await store.stop();
    const mend = await cutOff(lab, lab.nodeB);
    expect((await dialUntilEjected(lab, web, () => dial(lab.outside))).laterFailures).toEqual([]);
    expect(Object.values(ejectedOn(lab.nodeA, web))).toEqual(["dead_node"]);
    await Promise.all([mend(), store.resume()]);
  }, 120_000);
});
