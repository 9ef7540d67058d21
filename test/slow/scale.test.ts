import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { countEntries } from "../../src/datapath/state/migrate.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { hooksOf } from "../lab/hooks.ts";
import { tablesOf } from "../lab/maps.ts";
import { bulkAddress, bulkClusterIP, bulkService } from "../lab/objects/bulk.ts";
import { until } from "../lab/wait.ts";

/** `make soak` raises this. */
const TIMES = Number(process.env.LAB_SOAK ?? 1);
const range = (length: number) => Array.from({ length }, (_, i) => i);

describe("the default sizes", { tags: ["long"] }, () => {
  const lab = useLab({ agents: false });

  it("hold 30,000 Services and 250,000 endpoints, one Service having 5,000", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const sizes = range(30_000).map((i) => (i === 0 ? 5000 : i <= 5008 ? 9 : 8));
    await lab.store.apply(...sizes.flatMap((size, i) => bulkService(i, size, i === 0 ? 0 : 5000 + 9 * i)));
    const agent = await lab.startAgent(lab.nodeA);
    await agent.idle();

    expect(agent.complaints).toEqual([]);
    const { frontends, slots, backends } = tablesOf(lab.nodeA);
    expect([frontends, slots, backends].map(({ map }) => countEntries(map) - 4)).toEqual([
      30_000, 250_000, 250_000,
    ]);
    expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
  });
});

describe("churn", { tags: ["long"] }, () => {
  const lab = useLab({ agents: false });
  const veths = (verb: (name: string) => string, count: number) =>
    lab.nodeA.ip(...range(count).map((i) => verb(`churn${i}`)));
  // Deleting by group waits for the kernel once, not once for each device.
  const addVeths = (count: number) =>
    veths(
      (name) =>
        `link add ${name} group 9 master cni0 up type veth peer name p${name} netns ${lab.outside.namespace}`,
      count,
    );
  const deleteVeths = () => lab.nodeA.ip("link delete group 9");
  const hooked = (count: number) =>
    until(`${count} hooks`, async () => (await hooksOf(lab.nodeA)).length === count);

  it(`leaves memory, descriptors and map entries flat over ${100_000 * TIMES} changes and ${1000 * TIMES} veths`, {
    timeout: 400_000 * TIMES,
  }, async () => {
    // A heap that may grow would hide a leak, or pass for one.
    const agent = await lab.startAgent(lab.nodeA, {
      env: { NODE_OPTIONS: "--max-old-space-size=64 --max-semi-space-size=2" },
    });
    const proc = `/proc/${agent.process.child.pid}`;
    const tables = tablesOf(lab.nodeA);
    const hooks = (await hooksOf(lab.nodeA)).length;

    // Each step deletes 250 Services and their slices, and makes 250 others: 1,000 changes.
    const generation = (step: number) =>
      range(250).flatMap((i) => bulkService((step % 100) * 250 + i, 4, (step * 1000 + i * 4) % 1e6));
    const step = async (n: number) => {
      await Promise.all([
        n > 0 && lab.store.delete(...generation(n - 1)),
        lab.store.apply(...generation(n)),
        addVeths(10),
      ]);
      const key = {
        addr: bulkClusterIP((n % 100) * 250),
        port: 80,
        protocol: "tcp",
        match: "address",
      } as const;
      const endpoint = { addr: bulkAddress((n * 1000) % 1e6), port: 8080 };
      await until("the change", () =>
        tables.backends.get({ service: tables.frontends.get(key)?.service ?? 0, endpoint }),
      );
      await hooked(hooks + 10);
      await deleteVeths();
      await hooked(hooks);
      await agent.idle();
      const { frontends, services, names, slots, backends, devices } = tables;
      return {
        megabytes: Number(/VmRSS:\s*(\d+)/.exec(readFileSync(`${proc}/status`, "utf8"))?.[1]) / 1024,
        descriptors: readdirSync(`${proc}/fd`).length,
        entries: [frontends, services, names, slots, backends, devices].map(({ map }) => countEntries(map)),
        pins: readdirSync(`${lab.nodeA.bpffs}/fairlead/links`).length,
      };
    };

    const samples = [];
    for (const n of range(20 + 100 * TIMES)) samples.push(await step(n));
    const [early, late] = [samples.slice(10, 20), samples.slice(-10)];
    const least = (of: typeof early, key: "megabytes" | "descriptors") =>
      Math.min(...of.map((sample) => sample[key]));
    console.log(
      `Resident memory went from ${least(early, "megabytes")} MB to ${least(late, "megabytes")} MB.`,
    );
    expect(least(late, "megabytes")).toBeLessThan(least(early, "megabytes") * 1.15);
    expect(least(late, "descriptors")).toBe(least(early, "descriptors"));
    expect(new Set(samples.map(({ entries, pins }) => `${entries} ${pins}`)).size).toBe(1);
  });

  it("reads the devices afresh after netlink has overrun", async () => {
    const agent = lab.agent(lab.nodeA);
    const hooks = (await hooksOf(lab.nodeA)).length;
    agent.process.child.kill("SIGSTOP");
    await lab.nodeA.ip(
      ...range(4000).flatMap(() => ["address add 192.0.2.1/32 dev lo", "address delete 192.0.2.1/32 dev lo"]),
    );
    await addVeths(3);
    const sockets = (await lab.nodeA.run("cat", "/proc/net/netlink")).trim().split("\n").slice(1);
    agent.process.child.kill("SIGCONT");
    expect(Math.max(...sockets.map((line) => Number(line.trim().split(/\s+/)[8])))).toBeGreaterThan(0);
    await hooked(hooks + 3);
  });
});
