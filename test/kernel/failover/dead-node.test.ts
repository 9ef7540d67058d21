import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { nodeObject } from "../../lab/objects/build.ts";
import { until } from "../../lab/wait.ts";
import {
  addBackends,
  countEjected,
  cutOff,
  dialUntilEjected,
  dialWhile,
  ejectedOn,
  filterPort,
  nameOf,
  probesOf,
  serviceOn,
  TWO_SECONDS,
} from "./support.ts";

const agents = { flags: ["--failover"] };

describe("one of two nodes dies", { tags: ["ci"] }, () => {
  const lab = useLab({ agents });

  it("takes its backends out of every Service, moves UDP flows, and lets them back", async () => {
    const backends = [lab.podOnA, lab.podOnB];
    const web = await lab.service({ backends });
    const sink = await serviceOn(lab, backends, { protocol: "UDP" });
    const off = await lab.service({ backends, annotations: { "fairlead/failover": "false" } });
    const only = await lab.service({ backends: [lab.podOnB] });
    const ranges = await lab.service({ backends, annotations: { "fairlead/port-ranges": "7000-7010/UDP" } });
    const flow = await until("a flow to pod-b", async () => {
      const socket = await lab.client.open(web.clusterIP(ipv6), 80, { protocol: "UDP" });
      return (await socket.ask()).backend === "pod-b" && socket;
    });

    const mend = await cutOff(lab, lab.nodeB);
    const outcome = await dialUntilEjected(lab, web, () => lab.client.dial(web.clusterIP(ipv4), 80));
    expect(outcome.laterFailures).toEqual([]);
    await until("the flow to move", async () => (await flow.ask()).backend === "pod-a", 6000);
    expect(ejectedOn(lab.nodeA, sink.web)).toEqual({ [nameOf(lab.podOnB, sink.port)]: "dead_node" });
    expect(ejectedOn(lab.nodeA, ranges)).toHaveProperty([nameOf(lab.podOnB, 0)]);
    expect([off, only].map((each) => countEjected(lab.nodeA, each))).toEqual([0, 0]);
    expect(lab.agent(lab.nodeA).complaints).toMatchObject([{ object: "node-b", reason: "NodeEjected" }]);

    await mend();
    const reaches = async () => (await lab.client.dial(web.clusterIP(ipv4), 80)).backend === "pod-b";
    await until("traffic for pod-b", reaches, 10_000);
    await until("all are back", () => countEjected(lab.nodeA, sink.web) === 0);
  });
});

describe.each(cnis)("a node dies, %s", { tags: ["long"] }, (cni) => {
  const lab = useLab({ cni, agents });

  it.for([
    { protocol: "TCP", backends: 2, from: "client" },
    { protocol: "TCP", backends: 50, from: "outside" },
    { protocol: "UDP", backends: 2, from: "nodeA" },
    { protocol: "UDP", backends: 50, from: "client" },
  ] as const)(
    "and $protocol from $from goes round it within 2 s, with $backends backends",
    async ({ protocol, backends, from }) => {
      // A new agent has not seen the node fail before.
      await lab.agent(lab.nodeA).stop();
      await lab.startAgent(lab.nodeA);
      const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { protocol, serve: true });
      await addBackends(lab, web, ipv4, [lab.podOnA, lab.podOnB], backends - 2);
      expect(await dial(lab[from])).toHaveProperty("backend");
      const mend = await cutOff(lab, lab.nodeB);
      const outcome = await dialUntilEjected(lab, web, () => dial(lab[from]), {
        perSecond: 5 * backends,
        count: backends / 2,
      });
      await mend();
      expect(outcome.msToEject).toBeLessThan(TWO_SECONDS);
      expect(outcome.laterFailures).toEqual([]);
      await until("their return", () => countEjected(lab.nodeA, web) === 0, 10_000);
      await web.delete();
    },
  );
});

describe("with three nodes", { tags: ["long"] }, () => {
  const lab = useLab({ cni: "routed", thirdNode: true, agents });

  it("does not take a node for dead that drops the probes of nodes, while one of its pods answers", async () => {
    const denied = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    const idle = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    await filterPort(lab.podOnB, denied.port, "drop");
    const mends = await Promise.all(
      [10250, 10256].map((port) => filterPort(lab.nodeB, port, "iifname eth0 drop")),
    );
    await dialWhile(
      () => denied.dial(lab.client),
      10,
      () => sleep(4000),
    );
    expect(await probesOf(lab)).toBeGreaterThan(0);
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
    for (const mend of mends) await mend();
    for (const { web } of [denied, idle]) await web.delete();
  });

  it("keeps a dead node out when its Node is deleted, until one of its pods answers", async () => {
    const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    const mend = await cutOff(lab, lab.nodeB);
    await dialUntilEjected(lab, web, () => dial(lab.client));
    await lab.delete(nodeObject(lab.nodeB));
    const dials = await dialWhile(
      () => dial(lab.client),
      10,
      () => sleep(10_000),
    );
    expect(dials.filter(({ error }) => error)).toEqual([]);
    await mend();
    await until("its return", () => countEjected(lab.nodeA, web) === 0, 10_000);
    await lab.apply(nodeObject(lab.nodeB));
    await web.delete();
  });

  it("finds a dead node with a long name", async () => {
    const nodeName = `${"b".repeat(60)}.compute.internal`;
    const object = { ...nodeObject(lab.nodeB), metadata: { name: nodeName } };
    await lab.apply(object);
    const { web, dial } = await serviceOn(lab, [lab.podOnA, { host: lab.podOnB, nodeName }], { serve: true });
    const mend = await cutOff(lab, lab.nodeB);
    await dialUntilEjected(lab, web, () => dial(lab.client));
    expect(Object.values(ejectedOn(lab.nodeA, web))).toEqual(["dead_node"]);
    await Promise.all([mend(), web.delete()]);
    await lab.delete(object);
  });

  it("does not take a firewall between the nodes for a dead node", async () => {
    const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    const wall = (hook: string) =>
      `chain ${hook} {\ntype filter hook ${hook} priority -10\nmeta l4proto tcp drop\n}`;
    const others = lab.nodes.slice(1);
    const table = `table inet wall {\n${wall("input")}\n${wall("forward")}\n}`;
    await Promise.all(others.map((node) => node.nft(table)));
    await dialWhile(
      () => dial(lab.client),
      10,
      () => sleep(5000),
    );
    expect(await probesOf(lab)).toBeGreaterThan(0);
    expect(ejectedOn(lab.nodeA, web)).toEqual({});

    await (lab.nodes[2] as Node).nft("delete table inet wall");
    await dialUntilEjected(lab, web, () => dial(lab.client));
    expect(Object.values(ejectedOn(lab.nodeA, web))).toEqual(["dead_node"]);
  });
});
