import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { PROBE_BURST, PROBES_PER_SECOND } from "../../../src/features/failover/prober.ts";
import { Random } from "../../cluster/differential/states.ts";
import { inPodRange } from "../../lab/addresses.ts";
import { cTool } from "../../lab/c-tool.ts";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Node, Pod } from "../../lab/network/node.ts";
import { sliceObject } from "../../lab/objects/build.ts";
import { until } from "../../lab/wait.ts";
import { packet, TCP } from "../packets-support/build.ts";
import { useSender } from "../packets-support/send.ts";
import {
  countEjected,
  dialUntilEjected,
  dialWhile,
  ejectedOn,
  filterPort,
  freshPort,
  type Made,
  nameOf,
  probesOf,
  serviceOn,
  TWO_SECONDS,
} from "./support.ts";

const SEED = Number(process.env.LAB_SEED ?? 18);

describe("failover never makes things worse", { tags: ["ci"] }, () => {
  const lab = useLab({ cni: "routed", thirdNode: true });
  const send = useSender(lab);
  let podOnC: Pod;
  beforeAll(async () => {
    podOnC = await lab.addPod(lab.nodes[2] as Node, "pod-c");
  });

  async function slowAcceptor({ port }: Made, backlog: number, pauseMs: number) {
    const tool = await cTool(new URL("slow-acceptor.c", import.meta.url));
    const server = lab.podOnB.spawn([tool, ...[port, backlog, pauseMs].map(String)]);
    await until("the listener", () => server.stdout.includes("listening"));
  }

  /** Each makes pod-b awkward, or both backends. pod-c serves. */
  const awkward = (random: Random): Record<string, (made: Made) => Promise<unknown>> => {
    const from = (host: { addresses: { IPv4: string } }) => `ip saddr ${host.addresses.IPv4}`;
    const served =
      (rules: string[], pods = [lab.podOnB]) =>
      ({ port }: Made) =>
        Promise.all([lab.podOnB.serve(port), ...pods.map((pod) => filterPort(pod, port, ...rules))]);
    const [slow, pause] = [random.pick([300, 900, 2000]), random.pick([100, 200, 300])];
    return {
      "slow to accept": (made) => slowAcceptor(made, 4096, slow),
      "a full backlog": (made) => slowAcceptor(made, 1, pause),
      "5% loss": served(["numgen random mod 100 < 5 drop"]),
      "denies a client": served([`${from(lab.client)} drop`]),
      "rejects a client": served([`${from(lab.client)} reject with tcp reset`]),
      "denies the node": served([`${from(lab.nodeA)} drop`]),
      "rejects the node": served([`${from(lab.nodeA)} reject with tcp reset`]),
      "denies all, as its sibling does": served(["drop"], [lab.podOnB, podOnC]),
    };
  };

  it("takes out no backend for SYNs from an address that is nobody's", async () => {
    const { web, dial } = await serviceOn(lab, [lab.podOnB, podOnC], { serve: true });
    const header = { src: inPodRange(2, 200).IPv4, dst: web.clusterIP(ipv4), protocol: TCP, dport: 80 };
    const syns = Array.from({ length: 40 }, (_, i) => packet({ ...header, sport: 40_000 + i }));
    const before = await probesOf(lab);
    await send.raw(lab.client, header.dst, syns);
    await until("a probe of each", async () => (await probesOf(lab)) >= before + 2);
    await sleep(TWO_SECONDS);
    expect(ejectedOn(lab.nodeA, web)).toEqual({});
    expect((await dial(lab.client)).error).toBeUndefined();
    await web.delete();
  });

  it(`takes out no backend that is only awkward, seed ${SEED}`, async () => {
    const random = new Random(SEED);
    const before = await probesOf(lab);
    const made = new Map<string, Made>();
    for (const [name, spoil] of Object.entries(awkward(random))) {
      const annotations = {
        "fairlead/socket-lb": random.pick(["all", "host"]),
        "fairlead/algorithm": random.pick(["random", "round-robin"]),
      };
      const one = await serviceOn(lab, [lab.podOnA, lab.podOnB, podOnC], { annotations });
      await Promise.all([lab.podOnA.serve(one.port), podOnC.serve(one.port), spoil(one)]);
      made.set(name, one);
    }
    const sink = await serviceOn(lab, [lab.podOnA, lab.podOnB, podOnC], { protocol: "UDP" });
    await Promise.all([
      lab.podOnA.serve(sink.port),
      podOnC.serve(sink.port),
      lab.podOnB.serve(sink.port, { silent: true }),
    ]);
    made.set("one-way UDP", sink);

    // A backend that denies the node is known to be well only by the clients that it serves.
    const busy = ["denies the node", "rejects the node"].map(async (name) => {
      const socket = await lab.client.open(lab.podOnB.address(ipv4), made.get(name)?.port ?? 0);
      return dialWhile(
        () => socket.send().then(() => ({ error: "none" })),
        5,
        () => sleep(9000),
      );
    });
    const dials = [...made.values()].flatMap(({ dial }) =>
      [lab.client, random.pick([lab.nodeA, lab.outside])].map((from) =>
        dialWhile(
          () => dial(from),
          10,
          () => sleep(8000),
        ),
      ),
    );
    await Promise.all([...busy, ...dials]);
    expect(await probesOf(lab)).toBeGreaterThan(before + 20);
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
    expect([...made].filter(([, { web }]) => countEjected(lab.nodeA, web)).map(([name]) => name)).toEqual([]);
    for (const { web } of made.values()) await web.delete();
  });

  it("sends no probe for a Service that never answers", async () => {
    const { web, port, dial } = await serviceOn(lab, [lab.podOnB, podOnC], { protocol: "UDP" });
    await Promise.all([lab.podOnB, podOnC].map((pod) => pod.serve(port, { silent: true })));
    const before = await until("the last checks to end", async () => {
      const sent = await probesOf(lab);
      return (await sleep(1000).then(() => probesOf(lab))) === sent && [sent];
    });
    await dialWhile(
      () => dial(lab.client),
      20,
      () => sleep(2000),
    );
    expect([await probesOf(lab)]).toEqual(before);
    await web.delete();
  });

  it("probes only once for a UDP backend that stops answering on a live node", {
    tags: ["long"],
  }, async () => {
    const { web, port, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { protocol: "UDP" });
    await Promise.all([lab.podOnA.serve(port), lab.podOnB.serve(port, { silent: true })]);
    const sent = [await probesOf(lab)];
    await dialWhile(
      () => dial(lab.client),
      20,
      async () => {
        await until("a probe", async () => (await probesOf(lab)) > (sent[0] ?? 0));
        for (const pause of [1500, 3000]) sent.push(await sleep(pause).then(() => probesOf(lab)));
      },
    );
    expect(sent[2]).toBe(sent[1]);
    await web.delete();
  });

  it("does not believe a refusal from a firewall on the way, or a witness on this node", async () => {
    const { web, port, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    await lab.nodeB.nft(
      `table inet deny {\nchain forward {\ntype filter hook forward priority -10\ntcp dport ${port} reject\n}\n}`,
    );
    const before = await probesOf(lab);
    // The resets from its other port say nothing of this one.
    const dials = await dialWhile(
      () => lab.client.dial(lab.podOnB.address(ipv4), 1).then(() => dial(lab.client)),
      20,
      () => sleep(3000),
    );
    expect(new Set(dials.map(({ backend, error }) => backend ?? error))).toEqual(
      new Set(["pod-a", "ECONNREFUSED"]),
    );
    expect(await probesOf(lab)).toBeGreaterThan(before);
    expect(ejectedOn(lab.nodeA, web)).toEqual({});
    await web.delete();
  });

  it("takes out half of a set at most, and never crosses a Local policy", async () => {
    const local = await serviceOn(lab, [lab.podOnA, lab.podOnB, podOnC], { externalTrafficPolicy: "Local" });
    await Promise.all([lab.podOnB, podOnC].map((pod) => pod.serve(local.port)));
    await dialUntilEjected(lab, local.web, () => local.dial(lab.client), { perSecond: 20 });
    expect(ejectedOn(lab.nodeA, local.web)).toEqual({ [nameOf(lab.podOnA, local.port)]: "refused" });
    expect(await local.dial(lab.outside)).toEqual({ error: "ECONNREFUSED" });

    const { web, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB, podOnC]);
    await dialUntilEjected(lab, web, () => dial(lab.client), { perSecond: 20, count: 2 });
    expect(countEjected(lab.nodeA, web)).toBe(2);
    await web.setBackends([lab.podOnA, lab.podOnB]);
    await until("one of two", () => countEjected(lab.nodeA, web) === 1);
    await Promise.all([web.delete(), local.web.delete()]);
  });

  it("keeps its probes to their rate", { tags: ["long"] }, async () => {
    const { web, dial } = await serviceOn(lab, []);
    const ports = Array.from({ length: 100 }, freshPort);
    const pods = [lab.podOnB, podOnC];
    const endpoints = pods.map((pod) => ({ addresses: [pod.address(ipv4)], nodeName: pod.nodeName }));
    await lab.apply(
      ...ports.map((port) => {
        const slice = sliceObject(web.name, ipv4, [{ name: "tcp-80", protocol: "TCP", port }], endpoints);
        return { ...slice, metadata: { ...slice.metadata, name: `${web.name}-${port}` } };
      }),
    );
    for (const pod of pods)
      await pod.nft(
        `table inet silent {\nchain input {\ntype filter hook input priority 0\ntcp dport ${ports[0]}-${ports.at(-1)} drop\n}\n}`,
      );
    const [began, before] = [performance.now(), await probesOf(lab)];
    await dialWhile(
      () => dial(lab.client),
      250,
      () => sleep(8000),
    );
    const sent = (await probesOf(lab)) - before;
    expect(sent).toBeGreaterThan(2 * PROBES_PER_SECOND);
    expect(sent).toBeLessThanOrEqual(PROBE_BURST + (PROBES_PER_SECOND * (performance.now() - began)) / 1000);
    expect(ejectedOn(lab.nodeA, web)).toEqual({});
  });
});
