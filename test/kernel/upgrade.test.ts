import { mkdirSync, readdirSync, renameSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import type { Settings } from "../../src/datapath/maps/layout.ts";
import { loadDatapath } from "../../src/datapath/state/load.ts";
import type { History } from "../../src/datapath/state/migrate.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative } from "../../src/native.ts";
import { fairlead } from "../lab/agent.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { hooksOf, linkedPrograms } from "../lab/hooks.ts";
import { tablesOf } from "../lab/maps.ts";
import { bulkService } from "../lab/objects/bulk.ts";
import { run } from "../lab/process.ts";
import { startTraffic } from "../lab/traffic.ts";
import { until } from "../lab/wait.ts";

const tree = (path: string) => readdirSync(path, { recursive: true }).sort();

const ci = { tags: ["ci"] };

describe("a running node", () => {
  const lab = useLab();
  const root = () => join(lab.nodeA.bpffs, "fairlead");
  const restart = async (...flags: string[]) => {
    await lab.agent(lab.nodeA).stop();
    return lab.startAgent(lab.nodeA, { flags });
  };

  it("fails no connection while the maps that the agent writes grow and shrink", async () => {
    const web = await lab.service({
      type: "NodePort",
      sessionAffinity: "ClientIP",
      backends: [lab.podOnA, lab.podOnB],
    });
    const stopTraffic = await startTraffic(lab, web);
    for (const size of [1000, 400_000, 500]) {
      const agent = await restart(
        `--max-frontends=${size}`,
        `--max-backends=${size}`,
        `--max-affinities=${size}`,
      );
      expect(tablesOf(lab.nodeA).names.map.info().maxEntries).toBe(size / 2);
      expect((await agent.metrics()).get('fairlead_map_max_entries{map="fl_slots"}')).toBe(size);
      expect((await agent.metrics()).get("fairlead_map_writes_total")).toBe(0);
    }
    expect((await stopTraffic()).faults).toEqual([]);
    expect(readdirSync(root()).filter((name) => /retired|staged/.test(name))).toEqual([]);
  });

  it("refuses an agent in another network namespace", ci, async () => {
    await lab.agent(lab.nodeA).stop();
    const before = await hooksOf(lab.nodeA);
    const agent = lab.spawnAgent(lab.nodeA, { wrapper: ["unshare", "--net"] });
    expect(await agent.process.ended).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/another network namespace/),
    });
    await agent.stop();
    expect(await hooksOf(lab.nodeA)).toEqual(before);
    await lab.startAgent(lab.nodeA);
  });

  it("keeps a map's size, and says so, rather than lose entries to a smaller one", ci, async () => {
    await lab.apply(...bulkService(0, 200));
    const agent = await restart("--max-backends=100");
    expect(agent.complaints[0]?.msg).toMatch(/keeps its size of 16384.*Raise --max-backends/);
    expect([...tablesOf(lab.nodeA).backends.entries()].length).toBeGreaterThan(200);
  });

  it("refuses the state of a newer layout, and leaves it as it is", ci, async () => {
    await lab.agent(lab.nodeA).stop();
    renameSync(join(root(), "layout-3"), join(root(), "layout-9"));
    const before = [tree(root()), await hooksOf(lab.nodeA)];
    const agent = lab.spawnAgent(lab.nodeA);
    expect(await agent.process.ended).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/has layout 9.*only up to 3/),
    });
    await agent.stop();
    expect([tree(root()), await hooksOf(lab.nodeA)]).toEqual(before);
    renameSync(join(root(), "layout-9"), join(root(), "layout-3"));
    await lab.startAgent(lab.nodeA);
  });

  it("is cleaned of all of ours and nothing else, as often as one likes", ci, async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const cleanup = (...words: string[]) =>
      lab.nodeA.spawn([...fairlead, ...words, "--bpf-root", lab.nodeA.bpffs]).ended;
    expect(await cleanup("cleanup")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/agent is running/),
    });
    await lab.agent(lab.nodeA).stop();
    await lab.nodeA.sh(`bpftool map create ${lab.nodeA.bpffs}/theirs type array key 4 value 4 entries 1 name theirs
      tc qdisc replace dev eth0 clsact; tc filter add dev eth0 egress prio 5 u32 match u32 0 0`);
    const ours = await hooksOf(lab.nodeA);

    for (const words of ["cleanup", "cleanup", "--cleanup"])
      expect(await cleanup(words)).toMatchObject({ code: 0, stderr: "" });
    expect(await hooksOf(lab.nodeA)).toEqual([]);
    expect(await lab.nodeA.run("nft", "list", "tables")).not.toContain("fairlead");
    expect(readdirSync(lab.nodeA.bpffs).filter((name) => !name.endsWith(".debug"))).toEqual(["theirs"]);
    expect(await lab.nodeA.run("tc", "filter", "show", "dev", "eth0", "egress")).toContain("u32");
    expect((await lab.nodeA.run("tc", "qdisc", "show")).match(/clsact/g)).toHaveLength(1);
    expect(await lab.nodeA.dial(ipv4.loopback, web.nodePort)).toEqual({ error: "ECONNREFUSED" });
    await until(
      "the links to go",
      async () => !(await linkedPrograms()).some((id) => ours.some((h) => h.program === id)),
    );
  });
});

describe("a layout migration", ci, () => {
  const lab = useLab({ agents: false });
  const limits = { maxFrontends: 16, maxBackends: 16, maxFlows: 16, maxAffinities: 16, maxMaglevTables: 10 };
  const widen = (key: Buffer, value: Buffer): [Buffer, Buffer] => [key, Buffer.concat([value], 24)];
  const double = (key: Buffer, value: Buffer): [Buffer, Buffer] => [
    key,
    Buffer.from(value.map((byte) => byte * 2)),
  ];
  const history: History = { version: 5, steps: { 4: { fl_services: widen }, 5: { fl_services: double } } };
  const load = async (pins: Pins, known?: History) =>
    (await loadDatapath(loadNative(), pins, limits, known)).tables;
  const migrated = [
    [
      7,
      {
        clusterCount: 10,
        localCount: 0,
        affinitySeconds: 0,
        clientAddress: "default",
        socketLb: "default",
        algorithm: "default",
        failover: "default",
        podsLackPort: false,
        weighted: false,
        standby: 0,
        drainMs: 0,
      },
    ],
  ];

  /** This build's layout, with a services map whose values were shorter. */
  async function olderState(name: string) {
    const pins = new Pins(join(lab.nodeA.bpffs, name));
    const { settings } = await load(pins);
    settings.set(0, { ...(settings.get(0) as Settings), udpStreamSeconds: 9 });
    pins.remove("maps", "fl_services");
    const path = pins.path("maps", "fl_services");
    await run("sh", [
      "-ec",
      `bpftool map create ${path} type hash key 4 value 4 entries 8 name fl_services
      bpftool map update pinned ${path} key 7 0 0 0 value 5 0 0 0`,
    ]);
    return pins;
  }

  it("takes each entry through every step, once, and leaves the other maps alone", async () => {
    const pins = await olderState("steps");
    await expect(load(pins)).rejects.toThrow(/fl_services has entries of another size.*Nothing was changed/);
    for (let run = 0; run < 2; run++) {
      const { services, settings } = await load(pins, history);
      expect([...services.entries()]).toEqual(migrated);
      expect(settings.get(0)?.udpStreamSeconds).toBe(9);
    }
    expect(pins.version()).toBe(5);
  });

  it("starts again if it was killed while it pinned the new maps", async () => {
    const pins = await olderState("early");
    mkdirSync(pins.path("", "staged-5"));
    expect([...(await load(pins, history)).services.entries()]).toEqual(migrated);
  });

  it("is finished, not repeated, if it was killed between retiring the old maps and installing the new", async () => {
    const pins = await olderState("late");
    await load(pins, history);
    renameSync(pins.path("", "maps"), pins.path("", "staged-5"));
    rmdirSync(pins.path("", "layout-5"));
    mkdirSync(pins.path("", "layout-3"));
    expect([...(await load(pins, history)).services.entries()]).toEqual(migrated);
  });
});
