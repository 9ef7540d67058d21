import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { hooksOf, linkedPrograms } from "../lab/hooks.ts";
import { tablesOf } from "../lab/maps.ts";
import { withFastPath } from "../lab/network/network.ts";
import { startTraffic } from "../lab/traffic.ts";
import { slowdown, until } from "../lab/wait.ts";
import { expectToSurviveKills } from "./kills.ts";

const KILLS = Number(process.env.LAB_KILLS ?? 50);

const ci = { tags: ["ci"] };

describe("a restart", () => {
  const lab = useLab();

  for (const [kills, tags] of [
    [8, ["ci"]],
    [KILLS, ["long"]],
  ] as const) {
    const options = { timeout: 240_000 * slowdown, tags: [...tags] };
    it(`fails no connection and moves no flow, in ${kills} SIGKILLs`, options, async () => {
      await expectToSurviveKills(lab, { kills, backends: 2000, pauseMs: 25 });
    });
  }

  it("writes nothing when nothing has changed, and swaps each program in place", async () => {
    const local = { type: "LoadBalancer", externalTrafficPolicy: "Local", sessionAffinity: "ClientIP" };
    await lab.service({
      ...local,
      loadBalancerSourceRanges: ["192.168.0.0/16", "fd00::/8"],
      backends: [lab.podOnA, lab.podOnB],
    });
    await lab.hostPort({ pod: lab.podOnA });
    const before = await hooksOf(lab.nodeA);
    await lab.agent(lab.nodeA).stop("SIGKILL");
    const agent = await lab.startAgent(lab.nodeA);
    await agent.idle();

    expect((await agent.metrics()).get("fairlead_map_writes_total")).toBe(0);
    const after = await hooksOf(lab.nodeA);
    const names = after.map(({ hook }) => hook);
    // Four on the cgroup, and ingress on eth0, the overlay and two veths. The cache adds egress on those, and the bridge.
    expect(new Set(names).size).toBe(4 + 4 + (withFastPath ? 5 : 0));
    expect(names).toEqual(before.map(({ hook }) => hook));
    const running = [...after.map(({ program }) => program), ...(await linkedPrograms())];
    expect(before.filter(({ program }) => running.includes(program))).toEqual([]);
  });

  it("removes what was deleted meanwhile", ci, async () => {
    const sizes = () => {
      const { frontends, services, names, slots, backends } = tablesOf(lab.nodeA);
      return [frontends, services, names, slots, backends].map((table) => [...table.entries()].length);
    };
    const before = sizes();
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    await lab.agent(lab.nodeA).stop();
    await web.delete();
    expect(await lab.nodeA.dial(ipv4.loopback, web.nodePort)).toMatchObject({ backend: "pod-a" });
    await (await lab.startAgent(lab.nodeA)).idle();
    expect(sizes()).toEqual(before);
  });

  it("refuses a second agent on the same state", ci, async () => {
    const first = lab.agent(lab.nodeA);
    const before = await hooksOf(lab.nodeA);
    const { code, stderr } = await lab.nodeA.spawn(first.process.child.spawnargs.slice(5)).ended;
    expect({ code, stderr }).toEqual({
      code: 1,
      stderr: expect.stringMatching(/Another Fairlead agent is running/),
    });
    expect(await hooksOf(lab.nodeA)).toEqual(before);
  });

  it("serves a pod that was made meanwhile, and UDP on the same socket after it", ci, async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    await lab.agent(lab.nodeA).stop("SIGKILL");
    const pod = await lab.nodeA.addPod();
    const sockets = await Promise.all(
      families.map((f) => pod.open(web.clusterIP(f), web.port, { protocol: "UDP" })),
    );
    for (const family of families)
      expect(await pod.dial(web.clusterIP(family), web.port)).toMatchObject({ backend: "pod-b" });
    for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
    await lab.startAgent(lab.nodeA);
    for (const socket of sockets) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  });
});

describe("a rolling update", ci, () => {
  const lab = useLab({ cni: "routed" });

  it.each(["Cluster", "Local"])(
    "fails no request, with externalTrafficPolicy %s",
    async (externalTrafficPolicy) => {
      const pods = [await lab.addPod(lab.nodeA), await lab.addPod(lab.nodeB)];
      const web = await lab.service({ type: "NodePort", externalTrafficPolicy, backends: pods });
      const stopTraffic = await startTraffic(lab, web, { lasting: false });
      for (let step = 0; step < 4; step++) {
        const [old] = pods.splice(0, 1) as [(typeof pods)[0]];
        const draining = { host: old, conditions: { ready: false, serving: true, terminating: true } };
        // The old pod is told to go before the new one is ready, and serves through its termination period.
        await web.setBackends([...pods, draining]);
        const fresh = await lab.addPod(old.node);
        await fresh.backendServer(8080);
        // Its readiness probe. A new veth can lose the first neighbour solicitation, with or without us.
        for (const family of families)
          await until("the pod", async () => (await old.node.dial(fresh.address(family), 8080)).backend);
        pods.push(fresh);
        await web.setBackends([...pods, draining]);
        await sleep(500 * slowdown);
        // A UDP client that draws a port again is the same flow, which stays until the pod stops serving.
        await web.setBackends([
          ...pods,
          { ...draining, conditions: { ...draining.conditions, serving: false } },
        ]);
        await sleep(100 * slowdown);
        await old.remove();
        await web.setBackends(pods);
      }
      const { requests, faults } = await stopTraffic();
      expect(faults).toEqual([]);
      expect(requests).toBeGreaterThan(200);
    },
  );
});

describe("drift", ci, () => {
  const lab = useLab({ agents: { flags: ["--iptables-sync-period=1s"] } });
  const repairs = async (what: string) =>
    (await lab.agent(lab.nodeA).metrics()).get(`fairlead_repairs_total{what="${what}"}`) ?? 0;
  const pinned = (path: string) => `${lab.nodeA.bpffs}/fairlead/${path}`;
  const dump = (map: string) =>
    lab.nodeA.run("bpftool", "-j", "map", "dump", "pinned", pinned(`maps/${map}`));
  const entries = async (map: string) =>
    (JSON.parse(await dump(map)) as { key: string[]; value: string[] }[])
      .map(({ key, value }) => `${key} ${value}`)
      .sort();

  it.each(["fl_frontends", "fl_services", "fl_slots", "fl_backends", "fl_addresses", "fl_devices"])(
    "puts back an entry that bpftool deleted from %s, and counts it",
    async (map) => {
      await lab.service({ backends: [lab.podOnB] });
      const [before, count] = [await entries(map), await repairs("entry")];
      const key = before[0]?.split(" ")[0]?.split(",") ?? [];
      await lab.nodeA.run("bpftool", "map", "delete", "pinned", pinned(`maps/${map}`), "key", ...key);
      await until("the repair", async () => (await repairs("entry")) > count);
      expect(await entries(map)).toEqual(before);
      expect(await repairs("entry")).toBe(count + 1);
    },
  );

  it("attaches again a device's program and a cgroup link that were detached, and pins a map again", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const before = await hooksOf(lab.nodeA);
    const index = (await lab.nodeA.run("ip", "-o", "link", "show", "eth0")).split(":")[0];
    await lab.nodeA.sh(`bpftool link detach pinned ${pinned("links/connect4")}; rm ${pinned("maps/fl_affinity")}
      bpftool link detach pinned ${pinned(`links/ingress-${index}`)} || tc filter del dev eth0 ingress`);
    await until("the repairs", async () => (await repairs("hook")) + (await repairs("pin")) >= 3);
    expect([await repairs("hook"), await repairs("pin")]).toEqual([2, 1]);
    expect(await hooksOf(lab.nodeA)).toEqual(before);
    expect(await lab.outside.dial(lab.nodeA.address(ipv4), web.nodePort)).toMatchObject({ backend: "pod-b" });
  });
});
