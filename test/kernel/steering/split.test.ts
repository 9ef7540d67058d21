/** fairlead/split with real agents. test/kernel/programs/split.test.ts has the exact shares. */
import { describe, expect, it } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import { KEEP, MAGLEV, untilMovesOn, withKey } from "../keep/support.ts";
import { percentsOf, soon, tally } from "./support.ts";

const lab = useLab({ agents: withKey() });

async function canary(weights: [number, number], options: ServiceOptions = {}) {
  const [old, next] = [
    await lab.service({ backends: [lab.podOnB] }),
    await lab.service({ backends: [lab.podOnA] }),
  ];
  const annotationsFor = (a: number | string, b: number | string) => ({
    ...options.annotations,
    "fairlead/split": `${old.name}=${a}, ${next.name}=${b}`,
  });
  const web = await lab.service({
    type: "LoadBalancer",
    ...options,
    annotations: annotationsFor(...weights),
  });
  return {
    ...{ web, old, next },
    weigh: (a: number | string, b: number | string) => web.update({ annotations: annotationsFor(a, b) }),
    percents: () => percentsOf(lab, web, [lab.podOnB, lab.podOnA]),
  };
}

describe.each(families)("$name", (family) => {
  it("serves every client in the shares, and a change of weights breaks no connection", {
    tags: family === ipv4 ? [] : ["ci"],
  }, async () => {
    const { web, weigh } = await canary([1, 0]);
    const address = web.loadBalancerIP(family);
    const clients = [lab.client, lab.nodeA, lab.outside].flatMap((host) =>
      protocols.map((protocol) => ({ host, protocol })),
    );
    const sockets = await Promise.all(
      clients.map(({ host, protocol }) => host.open(address, 80, { protocol })),
    );
    const askAll = async () =>
      (await Promise.all(sockets.map((socket) => socket.ask()))).map(({ backend }) => backend);
    expect(await askAll()).toEqual(Array(6).fill("pod-b"));

    await weigh(75, 25);
    for (const { host, protocol } of clients) {
      const counts = await tally(host, address, 300, protocol);
      // The mean is 75, and five standard deviations are 38.
      expect(
        [Object.keys(counts).sort(), Math.abs((counts["pod-a"] ?? 0) - 75) < 38],
        JSON.stringify(counts),
      ).toEqual([["pod-a", "pod-b"], true]);
    }
    await weigh(0, 1);
    for (const { host, protocol } of clients)
      expect(await tally(host, address, 10, protocol)).toEqual({ "pod-a": 10 });
    expect(await askAll()).toEqual(Array(6).fill("pod-b"));
  });
});

it("follows its targets, and the health check port counts their pods", async () => {
  const { web, next, weigh, percents } = await canary([90, 10], { externalTrafficPolicy: "Local" });
  const health = async () =>
    (await lab.outside.fetch(`http://${lab.nodeA.address(ipv4)}:${web.healthCheckNodePort}`)).status;
  expect([percents(), await health()]).toEqual([[90, 10], 200]);
  await next.setBackends([]);
  expect([percents(), await health()]).toEqual([[100, 0], 503]);
  await next.setBackends([lab.podOnA]);
  expect(percents()).toEqual([90, 10]);
  await weigh(1, 0);
  expect(await health()).toBe(503);
  await weigh(1, 1);
  await next.delete();
  expect(percents()).toEqual([100, 0]);
});

it("keeps the last good split, also over a restart, and forgets that of a deleted Service", async () => {
  const { web, weigh, percents } = await canary([70, 30]);
  await weigh("50%", "50%");
  await lab
    .agent(lab.nodeA)
    .logged(new RegExp(`InvalidAnnotation.*${web.name}.*=50%.*last good split stays`));
  expect(percents()).toEqual([70, 30]);
  await lab.agent(lab.nodeA).stop("SIGKILL");
  await (await lab.startAgent(lab.nodeA)).idle();
  expect(percents()).toEqual([70, 30]);
  await web.delete();
  await soon(() => tablesOf(lab.nodeA).splits.get({ service: `default/${web.name}` })).toBeUndefined();
});

it("tells of a target that lacks the port, and of a split with no usable target", async () => {
  const other = await lab.service({ backends: [lab.podOnA], ports: [{ port: 80, name: "other" }] });
  const web = await lab.service({
    backends: [lab.podOnB],
    annotations: { "fairlead/split": `${other.name}=1` },
  });
  await lab
    .agent(lab.nodeA)
    .logged(new RegExp(`InvalidAnnotation.*names ${other.name}, which has no TCP port named tcp-80`));
  const typo = await lab.service({ annotations: { "fairlead/split": "nope=1" } });
  await lab.agent(lab.nodeA).logged(new RegExp(`InvalidAnnotation.*${typo.name}.*Services that are missing`));
  const [answer] = await cliJson(lab.nodeA, "explain", web.name);
  expect([answer.verdict, answer.cause]).toEqual([
    "refused",
    expect.stringContaining(`has the split ${other.name}=1, and no target`),
  ]);
});

it("keeps a client with affinity on its backend until that has weight 0", async () => {
  const { web, weigh } = await canary([1, 0], { sessionAffinity: "ClientIP" });
  const all = async () =>
    Promise.all([lab.client, lab.nodeA, lab.outside].map((host) => tally(host, web.loadBalancerIP(ipv4), 5)));
  expect(await all()).toEqual(Array(3).fill({ "pod-b": 5 }));
  await weigh(1, 99);
  expect(await all()).toEqual(Array(3).fill({ "pod-b": 5 }));
  await weigh(0, 1);
  expect(await all()).toEqual(Array(3).fill({ "pod-a": 5 }));
});

it("shows a target's pod on another node its client, with keep and Maglev", async () => {
  const { web } = await canary([9, 1], { annotations: { ...KEEP, ...MAGLEV } });
  await untilMovesOn(lab);
  for (const family of families) {
    for (const protocol of protocols) {
      const dials = Array.from({ length: 10 }, () =>
        lab.outside.dial(web.loadBalancerIP(family), 80, { protocol }),
      );
      const results = await Promise.all(dials);
      expect(results.map(({ client }) => client)).toEqual(Array(10).fill(lab.outside.address(family)));
      expect(results.map(({ backend }) => backend)).toContain("pod-b");
    }
  }
});

it("shows the shares in services, explain and top", async () => {
  const { web, old, next } = await canary([90, 10]);
  const [services, explain, top] = await Promise.all(
    [["services"], ["explain"], ["top", "--for=1"]].map((words) =>
      cli(lab.nodeA, ...words, web.name).output(),
    ),
  );
  expect(services).toContain(`split ${old.name}=90 ${next.name}=10`);
  for (const text of [services, explain])
    expect(text).toMatch(/SHARE.*\n.* node-a .* 10%.*\n.* node-b .* 90%/);
  // Each pod has an address in each family.
  expect(
    top
      ?.match(/node-\w +\d+%/g)
      ?.map((cells) => cells.replace(/ +/, " "))
      .sort(),
  ).toEqual(["node-a 5%", "node-a 5%", "node-b 45%", "node-b 45%"]);
});
