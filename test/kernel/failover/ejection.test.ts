import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Node, Pod } from "../../lab/network/node.ts";
import { slowdown, until } from "../../lab/wait.ts";
import {
  addBackends,
  countEjected,
  dialUntilEjected,
  dialWhile,
  ejectedOn,
  filterPort,
  nameOf,
  probesOf,
  serviceOn,
  TWO_SECONDS,
} from "./support.ts";

const PACKET_PATH = { "fairlead/socket-lb": "host" };
const clients = [
  { client: "a pod on the socket path", from: (lab: Lab): Host => lab.client, annotations: {} },
  { client: "a pod on the packet path", from: (lab: Lab): Host => lab.client, annotations: PACKET_PATH },
  { client: "the node", from: (lab: Lab): Host => lab.nodeA, annotations: {} },
  { client: "outside", from: (lab: Lab): Host => lab.outside, annotations: {} },
];
const cases = [2, 50].flatMap((backends, i) =>
  ["silent", "refused"].flatMap((cause, j) =>
    clients.map((client, k) => ({ ...client, backends, cause, family: (i + j + k) % 2 ? ipv6 : ipv4 })),
  ),
);

describe("a backend that fails", { tags: ["ci"] }, () => {
  const lab = useLab({ thirdNode: true });
  let podOnC: Pod;
  beforeAll(async () => {
    podOnC = await lab.addPod(lab.nodes[2] as Node, "pod-c");
  });

  /** pod-b refuses, since nothing listens there. */
  async function halfDead(options: Parameters<typeof serviceOn>[2] = {}) {
    const made = await serviceOn(lab, [lab.podOnB, podOnC], options);
    await podOnC.serve(made.port);
    return made;
  }

  it.for(cases)(
    "is out within 2 s of the third attempt: $cause, 1 of $backends, from $client, $family.name",
    { tags: ["long"] },
    async ({ from, annotations, backends, cause, family }) => {
      const { web, port, dial } = await halfDead({ annotations, family });
      await addBackends(lab, web, family, [lab.podOnB, podOnC], backends - 2);
      if (cause === "silent") await filterPort(lab.podOnB, port, "drop");
      const outcome = await dialUntilEjected(lab, web, () => dial(from(lab)), {
        perSecond: backends > 2 ? 100 : 10,
      });
      expect(ejectedOn(lab.nodeA, web)).toEqual({ [nameOf(lab.podOnB, port, family)]: cause });
      expect(outcome.msToEject).toBeLessThan(TWO_SECONDS);
      expect(outcome.laterFailures).toEqual([]);
      await web.delete();
    },
  );

  it("causes no probe while nothing fails, nor with failover off", async () => {
    const tcp = await serviceOn(lab, [lab.podOnB, podOnC], { serve: true });
    const udp = await serviceOn(lab, [lab.podOnB, podOnC], { serve: true, protocol: "UDP" });
    const off = await halfDead({ annotations: { "fairlead/failover": "false" } });
    const before = await probesOf(lab);
    const all = [tcp, udp, off].flatMap(({ dial }) =>
      [lab.client, lab.nodeA, lab.outside].map((from) => () => dial(from)),
    );
    const dials = await Promise.all(all.map((dial) => dialWhile(dial, 10, () => sleep(2500))));
    expect(dials.map((each) => each.some(({ error }) => error))).toEqual([
      ...Array(6).fill(false),
      true,
      true,
      true,
    ]);
    expect(await probesOf(lab)).toBe(before);
    expect(ejectedOn(lab.nodeA, off.web)).toEqual({});
  });

  it("is shown by services, explain, monitor, the metrics and the log, until it is well again", async () => {
    const { web, port, dial } = await halfDead();
    const mend = await filterPort(lab.podOnB, port, "drop");
    const backend = nameOf(lab.podOnB, port);
    const monitor = cli(lab.nodeA, "monitor", "--service", web.name, "--type", "eject", "return");
    const began = Date.now();
    expect((await dialUntilEjected(lab, web, () => dial(lab.client))).laterFailures).toEqual([]);

    const [{ backends }] = await cliJson(lab.nodeA, "services", web.name);
    expect(backends).toMatchObject([
      { address: backend, ejected: { cause: "silent", sets: ["cluster"] } },
      { ejected: null },
    ]);
    const since = Date.parse(backends[0].ejected.since);
    expect(since > began && since < Date.now()).toBe(true);
    const words = /out since .*: it does not answer, and another backend does/;
    expect(await cli(lab.nodeA, "services", web.name).output()).toMatch(words);
    expect(await cli(lab.nodeA, "services").output()).toContain("2/2 (1 out)");
    expect((await cliJson(lab.nodeA, "explain", web.name))[0].backends).toMatchObject([
      { eligible: false, why: expect.stringMatching(words) },
      { eligible: true },
    ]);
    const metrics = await lab.agent(lab.nodeA).metrics();
    expect(metrics.get('fairlead_ejected_backends{cause="silent"}')).toBe(1);
    const labels = `namespace="default",service="${web.name}",port="tcp-80",protocol="tcp",backend="${backend}",cause="silent"`;
    expect(metrics.get(`fairlead_ejected_since_seconds{${labels}}`)).toBeCloseTo(since / 1000, -0.5);
    await lab.agent(lab.nodeA).logged(new RegExp(`BackendEjected.*${backend}/tcp out`));

    await lab.podOnB.serve(port);
    await mend();
    await until("traffic for pod-b", async () => (await dial(lab.client)).backend === "pod-b", 10_000);
    await until("the monitor", () => monitor.stdout.includes("return"));
    expect(monitor.stdout.trim().split("\n")).toEqual([
      expect.stringMatching(words),
      expect.stringContaining(backend),
    ]);
    await monitor.stop("SIGTERM");
  });

  it("loses its UDP flows if it answers with ICMP errors", async () => {
    const { web, port } = await halfDead({
      protocol: "UDP",
      annotations: { "fairlead/algorithm": "round-robin" },
    });
    const server = await lab.podOnB.serve(port);
    const sockets = await Promise.all(
      [0, 1].map(() => lab.client.open(web.clusterIP(ipv4), 80, { protocol: "UDP" })),
    );
    const ask = async () =>
      (await Promise.all(sockets.map((socket) => socket.ask()))).map(({ backend }) => backend).sort();
    expect(await ask()).toEqual(["pod-b", "pod-c"]);
    await server.close();
    await until("both flows on pod-c", async () => (await sleep(200).then(ask)).join() === "pod-c,pod-c");
    expect(ejectedOn(lab.nodeA, web)).toEqual({ [nameOf(lab.podOnB, port)]: "refused" });
    await web.delete();
  });

  it("keeps its open connections, and loses a handshake that is still waiting", async () => {
    const { web, port, dial } = await halfDead({
      annotations: { ...PACKET_PATH, "fairlead/algorithm": "round-robin" },
    });
    await lab.podOnB.serve(port);
    const sockets = await Promise.all([0, 1].map(() => lab.client.open(web.clusterIP(ipv4), 80)));
    const ask = async () =>
      (await Promise.all(sockets.map((socket) => socket.ask()))).map(({ backend }) => backend).sort();
    await filterPort(lab.podOnB, port, "tcp flags syn drop");
    const patient = [0, 1].map(() =>
      lab.client.dial(web.clusterIP(ipv4), 80, { timeout: 20_000 * slowdown }),
    );
    await dialUntilEjected(lab, web, () => dial(lab.client));
    expect(await ask()).toEqual(["pod-b", "pod-c"]);
    expect(await Promise.all(patient)).toMatchObject([{ backend: "pod-c" }, { backend: "pod-c" }]);
    await web.delete();
  });

  it.for([
    { name: "Maglev", options: { annotations: { "fairlead/algorithm": "maglev" } } },
    { name: "least-connections", options: { annotations: { "fairlead/algorithm": "least-connections" } } },
  ])("is passed over by $name", { tags: ["long"] }, async ({ options }) => {
    const { web, dial } = await halfDead(options);
    expect(
      (await dialUntilEjected(lab, web, () => dial(lab.outside), { perSecond: 20 })).laterFailures,
    ).toEqual([]);
    await web.delete();
  });

  it("loses the clients that have affinity for it", { tags: ["long"] }, async () => {
    const { web, port, dial } = await halfDead({ sessionAffinity: "ClientIP" });
    const server = await lab.podOnB.serve(port);
    await web.setBackends([lab.podOnB]);
    expect(await dial(lab.client)).toMatchObject({ backend: "pod-b" });
    await web.setBackends([lab.podOnB, podOnC]);
    await server.close();
    expect((await dialUntilEjected(lab, web, () => dial(lab.client))).laterFailures).toEqual([]);
    await web.delete();
  });

  it("stays out for longer when it fails again", { tags: ["long"] }, async () => {
    const { web, port, dial } = await halfDead();
    const holds: number[] = [];
    for (let round = 0; round < 3; round++) {
      await dialWhile(
        () => dial(lab.client),
        20,
        async () => {
          await until("the ejection", () => countEjected(lab.nodeA, web) === 1);
          for (const [{ endpoint }, entry] of tablesOf(lab.nodeA).ejected.entries())
            if (endpoint.port === port) holds.push(Number(entry.until - entry.since) / 1e9);
        },
      );
      const server = await lab.podOnB.serve(port);
      await until("its return", () => countEjected(lab.nodeA, web) === 0, 20_000);
      await server.close();
    }
    expect(holds).toEqual([8, 11, 17]);
    await web.delete();
  });

  it("stays out while the agent restarts, and returns by itself once the agent has stopped", {
    tags: ["long"],
  }, async () => {
    const { web, dial } = await halfDead();
    await dialUntilEjected(lab, web, () => dial(lab.client));
    const dials = await dialWhile(
      () => dial(lab.client),
      10,
      async () => {
        await lab.agent(lab.nodeA).stop("SIGKILL");
        await lab.startAgent(lab.nodeA);
        await sleep(10_000);
      },
    );
    expect(dials.filter(({ error }) => error)).toEqual([]);
    await lab.agent(lab.nodeA).stop("SIGKILL");
    await until(
      "a dial that reaches pod-b",
      async () => (await dial(lab.client)).error === "ECONNREFUSED",
      10_000,
    );
    await lab.startAgent(lab.nodeA);
  });
});
